//! The time and memory that one command takes, for the benchmarks.

use std::{
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{Process, fleet::mebibytes};

pub struct Run {
    pub seconds: f64,
    /// At its peak.
    pub mebibytes: f64,
    pub output: String,
}

/// The command must succeed. Its output goes to `file` meanwhile.
pub fn measure(command: &mut Command, file: &Path) -> Run {
    measure_until_exit(command, file, 0)
}

/// As [`measure`], for a command that must exit with 1.
pub fn measure_failure(command: &mut Command, file: &Path) -> Run {
    measure_until_exit(command, file, 1)
}

fn measure_until_exit(command: &mut Command, file: &Path, code: i32) -> Run {
    let (started_at, mut peak) = (Instant::now(), 0.0);
    let mut process = Process::start(command, file);
    while process.exit_status().is_none() {
        assert!(started_at.elapsed() < Duration::from_secs(600), "{command:?} does not end");
        peak = mebibytes(&process, "VmHWM").unwrap_or(peak);
        sleep(Duration::from_millis(2));
    }
    let (seconds, output) = (started_at.elapsed().as_secs_f64(), process.log());
    assert_eq!(
        process.wait().code(),
        Some(code),
        "{command:?} has ended otherwise: {}",
        output.lines().last().unwrap_or_default()
    );
    std::fs::remove_file(file).unwrap();
    Run { seconds, mebibytes: peak, output }
}

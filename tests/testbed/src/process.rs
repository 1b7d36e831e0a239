//! Child processes that do not outlive us, however we end.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use crate::eventually;

/// A shell that runs a command once its standard input closes. The kernel closes it when we die, which
/// covers what `Drop` does not: statics, Ctrl-C and SIGKILL.
pub(crate) struct Undertaker(Child);

impl Undertaker {
    pub(crate) fn new(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "sh"]).arg(argument);
        // Its own process group keeps it from the terminal's Ctrl-C.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("sh starts"))
    }

    fn dismiss(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        _ = self.0.wait();
    }
}

/// A running program, with its output in a file.
pub struct Process {
    child: Child,
    undertaker: Undertaker,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self {
            undertaker: Undertaker::new(r#"kill -KILL "$1""#, child.id().to_string()),
            child,
            log: log.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// `name` is such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", r#"kill -"$0" "$1""#, name, &self.id().to_string()]), "").ok();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap().inspect(|_| self.undertaker.dismiss())
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process to end", || self.exit_status())
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("the process ended with {status}:\n{}", self.log());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.undertaker.dismiss();
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// What a finished command said.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command, stdin: impl AsRef<[u8]>) -> Output {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
    // A command that refuses early does not read its input.
    _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// All output of a command that must have ended with this code.
    #[track_caller]
    pub fn failed(self, code: i32) -> String {
        let text = self.stdout + &self.stderr;
        assert_eq!(self.code, Some(code), "{text}");
        text
    }
}

//! `revoke --found-in` on large and hostile input. docs/performance.md has the method.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::Command,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use sha2::{Digest, Sha256, Sha512};
use testbed::{Run, lab::*, measure, measure_failure};

const LOG_BYTES: f64 = 500e6;
const TOKENS: usize = 200_000;
const JWT: &str = r"eyJ[A-Za-z0-9_-]+\.eyJ[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+";

fn main() {
    let scale: f64 = std::env::var("BENCH_SCALE").map_or(1.0, |scale| scale.parse().unwrap());
    let lab = Lab::new();
    let _operator = lab.start_operator();
    lab.apply(json!({})).ready_at(1);
    let token = lab.token();
    // The token has its proof already, so that no wait is measured.
    lab.cli("revoke deployer", "").ok();
    let (input, output) = (lab.plane.file("input"), lab.plane.file("output"));
    let mut revoke = binary();
    revoke.env("KUBECONFIG", lab.plane.admin_kubeconfig()).args(["revoke", "--found-in"]).arg(&input);
    let print = |name: &str, run: &Run, detail: &str| {
        println!("| `revoke --found-in` on {name} | {:.2} | {:.0} | {detail} |", run.seconds, run.mebibytes)
    };
    println!("| Command | Seconds | Peak MiB (target < 100) | Detail |\n|---|---|---|---|");

    let bytes = (LOG_BYTES * scale) as usize;
    let logs = [
        ("build log", build_line as fn(usize) -> String, " (target ≤ 10)"),
        ("log with base64", npm_line, ""),
    ];
    for (name, line, target) in logs {
        let mut written = 0;
        let lines = (0..).map(line).take_while(|line| {
            written += line.len();
            written < bytes
        });
        write(&input, lines.chain([format!("Authorization: Bearer {token}\n")]));
        let ours = fastest(|| measure(&mut revoke, &output));
        let rg = fastest(|| measure(Command::new("rg").args(["-c", "-j1", JWT]).arg(&input), &output));
        assert_says(&ours.output, "1 of 1 token proven dead");
        let speed = format!("{:.1} times `rg`'s {:.2} s{target}", ours.seconds / rg.seconds, rg.seconds);
        print(&format!("{} MB of {name}", bytes / 1_000_000), &ours, &speed);
    }

    let mut refused = |name: &str, cause: &str| {
        let run = measure_failure(&mut revoke, &output);
        assert_says(&run.output, cause);
        print(name, &run, "it is refused");
    };
    write(&input, (0..TOKENS).map(|number| with_id(&token, number) + "\n"));
    refused(&format!("{TOKENS} tokens"), "more than 10000 tokens");
    fs::write(&input, gzip(&gzip(&vec![b'a'; 10_000_000]).repeat(10_000))).unwrap();
    refused("an archive of 100 GB", "unpacks to more than");
    fs::write(&input, (0..1000).fold(token.into_bytes(), |bytes, _| gzip(&bytes))).unwrap();
    refused("an archive of 1000 layers", "more than 8 layers");
    fs::remove_file(input).unwrap();
}

/// Of three runs, since the first may have to read the file from the disk.
fn fastest(mut run: impl FnMut() -> Run) -> Run {
    (0..3).map(|_| run()).min_by(|one, other| one.seconds.total_cmp(&other.seconds)).unwrap()
}

fn write(path: &Path, lines: impl Iterator<Item = String>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    lines.for_each(|line| file.write_all(line.as_bytes()).unwrap());
    file.flush().unwrap();
}

fn build_line(number: usize) -> String {
    let hash: String =
        Sha256::digest(number.to_le_bytes()).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("\x1b[32m{number:>12}\x1b[0m Compiling module {number} of the build, sha256:{hash}\r\n")
}

/// Every twentieth has a hash in base64, so that no part of the log can be passed over.
fn npm_line(number: usize) -> String {
    let detail = match number % 20 {
        0 => format!("integrity sha512-{}", BASE64_STANDARD.encode(Sha512::digest(number.to_le_bytes()))),
        _ => "200 12ms (cache miss)".to_owned(),
    };
    format!(
        "2026-10-01T09:00:00.{:06}Z npm http fetch GET package-{number}.tgz {detail}\n",
        number % 1_000_000
    )
}

fn with_id(token: &str, id: usize) -> String {
    let (mut claims, parts) = (claims(token), token.split('.').collect::<Vec<_>>());
    claims["jti"] = json!(format!("{id:036}"));
    [parts[0], &BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()), parts[2]].join(".")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

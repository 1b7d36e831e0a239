//! The `tokenrotor` binary: the operator and its command line.

fn main() -> std::process::ExitCode {
    tokenrotor::main()
}

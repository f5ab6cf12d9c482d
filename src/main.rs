//! The `intercom` executable.

fn main() -> std::process::ExitCode {
    intercom_native::cli::main()
}

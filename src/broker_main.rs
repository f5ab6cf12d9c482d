//! The `intercom-broker` executable.

fn main() -> std::process::ExitCode {
    intercom_native::cli::broker_main()
}

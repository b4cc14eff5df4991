//! The binary.

fn main() -> std::process::ExitCode {
    database::operator().main()
}

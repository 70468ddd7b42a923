//! The `zarrsmith` binary.

fn main() -> std::process::ExitCode {
    zarrsmith::main(std::env::args_os().collect()).into()
}

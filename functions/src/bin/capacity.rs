//! The steps that launch and terminate instances.

fn main() -> std::process::ExitCode {
    bailiff_functions::serve(bailiff_steps::capacity)
}

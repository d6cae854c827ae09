//! The scheduled pass that picks up what was dropped.

fn main() -> std::process::ExitCode {
    bailiff_functions::serve(bailiff_steps::sweeper)
}

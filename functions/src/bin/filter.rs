//! Drops the state changes of instances that aren't ours.

fn main() -> std::process::ExitCode {
    bailiff_functions::serve(bailiff_steps::filter)
}

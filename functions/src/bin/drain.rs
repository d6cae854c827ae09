//! The steps that cordon nodes and remove pods.

fn main() -> std::process::ExitCode {
    bailiff_functions::serve(bailiff_steps::drain)
}

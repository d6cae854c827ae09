//! `soak N` plays the histories of seeds 0 to N - 1. `soak --replay SEED` prints one's timeline.

use bailiff_sim::{history, soak::soak};
use std::{env, process::ExitCode, time::Instant};

/// Fewer histories can't be expected to reach everything.
const ENOUGH_TO_REACH_ALL: u64 = 1000;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let passed = match (arguments.len(), arguments.last().map(|number| number.parse::<u64>())) {
        (1, Some(Ok(count))) => {
            let began = Instant::now();
            let report = soak(0..count);
            println!("Played in {:.1} s\n{report}", began.elapsed().as_secs_f64());
            report.failures.is_empty() && (count < ENOUGH_TO_REACH_ALL || report.unreached().is_empty())
        }
        (2, Some(Ok(seed))) if arguments[0] == "--replay" => {
            let played = history::play(seed, true);
            println!("{}\n1 histories, {} violations", played.timeline.join("\n"), played.violations.len().min(1));
            played.violations.is_empty()
        }
        _ => {
            eprintln!("usage: soak COUNT, or soak --replay SEED, with whole numbers");
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

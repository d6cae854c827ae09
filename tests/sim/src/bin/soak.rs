//! Plays random histories.

use bailiff_sim::{
    history,
    recipe::shrink,
    soak::{first_failure, soak, tell},
};
use std::{collections::BTreeSet, env, ops::Range, process::ExitCode, time::Instant};

/// A fifth of a history's time goes on allocation otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage, with whole numbers:
  soak FROM COUNT            plays so many seeds, and reports what they reached
  soak --first FROM COUNT    stops at the first that breaks a promise, and prints it
  soak --replay SEED         prints one's timeline, shrunk if it fails, and a story of each promise that it breaks";

/// Fewer histories can't be expected to reach every fault, and every rare situation.
const ENOUGH_FOR_FAULTS: u64 = 1000;
const ENOUGH_FOR_SITUATIONS: u64 = 20_000;

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1).peekable();
    let flag = arguments.next_if(|it| it.starts_with("--"));
    let numbers: Option<Vec<u64>> = arguments.map(|it| it.parse().ok()).collect();
    let passed = match (flag.as_deref(), numbers.as_deref()) {
        (None, Some(&[from, count])) => play_many(from..from.saturating_add(count)),
        (Some("--first"), Some(&[from, count])) => {
            first_failure(from..from.saturating_add(count)).inspect(|(seed, what)| println!("{seed} {what}")).is_none()
        }
        (Some("--replay"), Some(&[seed])) => replay(seed),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn play_many(seeds: Range<u64>) -> bool {
    let began = Instant::now();
    let report = soak(seeds);
    let count = report.histories;
    println!("Played in {:.1} s\n{report}", began.elapsed().as_secs_f64());
    report.failures.is_empty()
        && (count < ENOUGH_FOR_FAULTS || report.unreached().is_empty())
        && (count < ENOUGH_FOR_SITUATIONS || report.unreached_situations().is_empty())
}

fn replay(seed: u64) -> bool {
    let played = history::play(seed, true);
    let shrunk = played.violations.first().map(|it| shrink(seed, it.promise).timeline);
    let mut text = shrunk.unwrap_or(played.timeline).join("\n") + "\n";
    let broken = played.violations.iter().take(1).map(|it| it.promise);
    broken
        .collect::<BTreeSet<_>>()
        .into_iter()
        .try_for_each(|it| tell(&mut text, seed, it))
        .expect("a String takes any text");
    println!("{text}\n1 histories, {} violations", played.violations.len().min(1));
    played.violations.is_empty()
}

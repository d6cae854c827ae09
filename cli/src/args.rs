//! The command line.

use bailiff_core::config::parse_duration;
use clap::{Args, Parser, Subcommand, ValueEnum};
use std::{path::PathBuf, time::Duration};

/// Looks after the nodes of an EKS cluster from outside it.
#[derive(Parser)]
#[command(name = "bailiff", version, after_help = "Exit status: 0 done, 1 failed, 2 bad input.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The form of the output
    #[arg(short, long, global = true, value_enum, ignore_case = true, default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Finding the installation")]
pub struct Target {
    /// The name or ARN of Bailiff's CloudFormation stack
    #[arg(long, global = true, env = "BAILIFF_STACK")]
    pub stack: Option<String>,
    /// The AWS profile, instead of AWS_PROFILE
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// The AWS region, instead of AWS_REGION or the profile's
    #[arg(long, global = true)]
    pub region: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// List open replacements and fallbacks, and what each waits for
    Status,
    /// Check or apply a configuration file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Stop voluntary work. Interruption warnings are still handled
    Pause {
        /// Also stop launching replacements for interrupted nodes
        #[arg(long)]
        all: bool,
        /// Why, for whoever reads `bailiff status`
        #[arg(long, value_parser = note)]
        note: Option<String>,
    },
    /// Lift a pause, and any stop for instances that never joined
    Resume,
    /// Give up the work on a node, and undo what can be undone
    Cancel {
        /// A node's name or an instance id, as `bailiff status` shows it
        node: String,
        /// How long to wait for the record to close
        #[arg(long, value_parser = duration, default_value = "2m")]
        timeout: Duration,
    },
}

/// Every step reads the pause, so it stays small.
const NOTE_LIMIT: usize = 200;

fn note(text: &str) -> Result<String, String> {
    let fits = text.chars().count() <= NOTE_LIMIT;
    fits.then(|| text.to_owned()).ok_or_else(|| format!("a note has at most {NOTE_LIMIT} characters"))
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| format!("it {error}"))?;
    duration.try_into().map_err(|_| "it is negative".to_owned())
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Report every fault of a file, without calling AWS
    Check {
        /// A YAML file, or - for standard input
        file: PathBuf,
    },
    /// Check a file and make it the whole configuration, at once
    Apply {
        /// A YAML file, or - for standard input
        file: PathBuf,
        /// Accept names under spot.groups that are not groups of the cluster yet
        #[arg(long)]
        allow_unknown_groups: bool,
    },
}

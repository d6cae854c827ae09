//! Sends a control command to the running server.

use std::io::{ErrorKind, Write};

use anyhow::Context;
use clap::ValueEnum;

use crate::command::{Command, Failure, Reply};
use crate::emulator::{local_client, local_url};

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub async fn run(url: Option<&str>, command: &Command, output: Output) -> Result<(), Failure> {
    let url =
        url.ok_or_else(|| Failure::BadInput("TESTBED_URL is not set: run `make up`, then source .local/env".into()))?;
    let mut url = local_url(url).map_err(|problem| Failure::BadInput(format!("TESTBED_URL or --url: {problem}")))?;
    url.set_path("/control");
    let response = local_client()?
        .post(url.clone())
        .json(command)
        .send()
        .await
        .with_context(|| format!("no test bed answers at {} (`make up` starts one)", url.authority()))?;
    let response = response.error_for_status().context("the test bed refused the command")?;
    let reply = response.json::<Result<Reply, Failure>>().await.context("the answer is not a test bed's")??;
    let text = match output {
        Output::Text => reply.text,
        Output::Json => format!("{:#}", reply.json),
    };
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::Failed(format!("can't print: {error}"))),
        _ => Ok(()),
    }
}

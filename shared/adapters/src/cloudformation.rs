//! Finds an installation's parts through its stack.

use crate::aws::{SdkConfig, failure};
use aws_sdk_cloudformation::{Client, error::ProvideErrorMetadata};
use bailiff_steps::ports::Answer;
use std::collections::BTreeMap;

/// `None` if there is no such stack.
pub async fn outputs(config: &SdkConfig, stack: &str) -> Answer<Option<BTreeMap<String, String>>> {
    let reply = match Client::new(config).describe_stacks().stack_name(stack).send().await {
        Ok(reply) => reply,
        // A missing stack has no error code of its own.
        Err(error) if error.message().is_some_and(|words| words.contains("does not exist")) => return Ok(None),
        Err(error) => return Err(failure("DescribeStacks", &error)),
    };
    Ok(reply.stacks().first().map(|stack| {
        let outputs = stack.outputs().iter();
        outputs.filter_map(|output| output.output_key.clone().zip(output.output_value.clone())).collect()
    }))
}

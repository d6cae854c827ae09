//! Finds a deployed Bailiff through the outputs of its stack.

use crate::{args::Target, failure::Failure};
use bailiff_adapters::{
    aws::{self, Region, SdkConfig},
    cloudformation,
    dynamodb::Table,
    sfn::StepFunctions,
};
use bailiff_core::{
    ids::ClusterName,
    store::{Key, Stored, StoredConfig},
    text::quoted,
};
use bailiff_steps::ports::{Machine, Store};

pub struct Installation {
    pub aws: SdkConfig,
    pub stack: String,
    pub cluster: ClusterName,
    pub table: Table,
    pub spot_guard_arn: String,
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// The stack as it was named, and the region if that was an ARN.
fn stack(target: &Target) -> Result<(&str, Option<&str>), Failure> {
    let stack = target.stack.as_deref().map(str::trim).filter(|stack| !stack.is_empty()).ok_or_else(|| {
        Failure::bad_input("no stack is named")
            .with("Pass --stack NAME, or set BAILIFF_STACK, to the name given to `sam deploy`.")
    })?;
    match stack.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "cloudformation", region, _, _] => Ok((stack, Some(region))),
        [name] if is_name(name) => Ok((stack, None)),
        _ => Err(Failure::bad_input(format!("{} is not a stack's name or ARN", quoted(stack)))
            .with("A name starts with a letter, and has only letters, digits and dashes.")),
    }
}

impl Installation {
    /// The copy that the steps use.
    pub async fn stored_config(&self) -> Result<Option<StoredConfig>, Failure> {
        let item = self.table.get(&Key::config()).await.map_err(Failure::calling("read the table"))?;
        Ok(item.and_then(|item| StoredConfig::from_body(item.body)))
    }

    pub fn workflows(&self) -> StepFunctions {
        StepFunctions::new(&self.aws, [(Machine::SpotGuard, self.spot_guard_arn.clone())].into())
    }

    pub async fn find(target: &Target) -> Result<Self, Failure> {
        let (stack, stack_region) = stack(target)?;
        let mut loader = aws::loader();
        if let Some(profile) = &target.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = target.region.as_deref().or(stack_region) {
            loader = loader.region(Region::new(region.to_owned()));
        }
        let aws = loader.load().await;
        let Some(region) = aws.region().map(Region::to_string) else {
            let advice = "Pass --region, set AWS_REGION, or name a --profile that exists and has a region.";
            return Err(Failure::bad_input("no AWS region is set").with(advice));
        };
        if !is_name(&region) {
            return Err(Failure::bad_input(format!("{} is not an AWS region", quoted(&region)))
                .with("Write one such as eu-west-1."));
        }

        let aws = aws::signed_in(aws, target.profile.as_deref()).await.map_err(|why| {
            let whose = target.profile.as_deref().map(|name| format!(" for the profile {}", quoted(name)));
            Failure::failed(format!("cannot get AWS credentials{}: {why}", whose.unwrap_or_default())).with(
                "Name a profile that `aws configure list-profiles` shows, and run `aws sso login` if it uses SSO.",
            )
        })?;

        let outputs = cloudformation::outputs(&aws, stack).await.map_err(Failure::calling("read the stack"))?;
        let mut outputs = outputs.ok_or_else(|| {
            Failure::bad_input(format!("there is no stack {stack} in {region}"))
                .with("Check --stack, --region and --profile.")
        })?;
        let mut output = |name| {
            outputs.remove(name).ok_or_else(|| {
                Failure::bad_input(format!("the stack {stack} has no output {name}"))
                    .with("Name the stack that was deployed from Bailiff's template, once its deployment has finished.")
            })
        };
        Ok(Self {
            stack: stack.to_owned(),
            cluster: ClusterName::new(output("ClusterName")?),
            table: Table::new(&aws, output("TableName")?),
            spot_guard_arn: output("SpotGuardArn")?,
            aws,
        })
    }
}

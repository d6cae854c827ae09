//! Starts the targets of deployed rules and schedules. PutEvents refuses AWS's own sources, so the
//! emulator is only asked which patterns match.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::command::Failure;
use crate::emulator::{EVENTS, STATES};
use crate::server::App;
use crate::{events, sigv4};

#[derive(Serialize)]
pub struct Started {
    pub rule: String,
    pub target: String,
    /// Set if the target is a state machine.
    pub execution: Option<String>,
}

/// A target with the input that it gets.
struct Target {
    /// The rule or schedule.
    owner: String,
    arn: String,
    input: String,
}

impl Target {
    fn new(owner: &str, target: &Value, event: &Value) -> Result<Self> {
        ensure!(
            target["InputPath"].is_null() && target["InputTransformer"].is_null(),
            "{owner} transforms its input, which the test bed can't do"
        );
        Ok(Self {
            owner: owner.into(),
            arn: string(target, "Arn")?.into(),
            input: target["Input"].as_str().map_or_else(|| event.to_string(), str::to_owned),
        })
    }

    fn is_function(&self) -> bool {
        self.arn.contains(":function:")
    }
}

fn string<'a>(value: &'a Value, field: &str) -> Result<&'a str> {
    value[field].as_str().with_context(|| format!("the emulator's answer has no {field}"))
}

fn list(mut value: Value, field: &str) -> Vec<Value> {
    value.get_mut(field).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

async fn rules(app: &App) -> Result<Vec<Value>> {
    Ok(list(app.emulator.json(&EVENTS, "ListRules", json!({})).await?, "Rules"))
}

async fn targets(app: &App, rule: &Value, event: &Value) -> Result<Vec<Target>> {
    let name = string(rule, "Name")?;
    let listed = app.emulator.json(&EVENTS, "ListTargetsByRule", json!({"Rule": name})).await?;
    list(listed, "Targets").iter().map(|target| Target::new(name, target, event)).collect()
}

async fn start_execution(app: &App, target: &Target) -> Result<String> {
    ensure!(target.arn.contains(":stateMachine:"), "{} is neither a function nor a state machine", target.arn);
    let input = json!({"stateMachineArn": target.arn, "name": events::uuid(), "input": target.input});
    Ok(string(&app.emulator.json(&STATES, "StartExecution", input).await?, "executionArn")?.into())
}

/// Delivers an event as EventBridge would, without waiting for the targets.
pub async fn send(app: &App, event: &Value) -> Result<Vec<Started>> {
    let mut started = Vec::new();
    for rule in rules(app).await? {
        let Some(pattern) =
            rule["EventPattern"].as_str().filter(|pattern| !pattern.is_empty() && rule["State"] != "DISABLED")
        else {
            continue;
        };
        let test = json!({"EventPattern": pattern, "Event": event.to_string()});
        if app.emulator.json(&EVENTS, "TestEventPattern", test).await?["Result"] != true {
            continue;
        }
        for target in targets(app, &rule, event).await? {
            let execution = if target.is_function() {
                app.emulator.invoke(&target.arn, target.input.clone(), false).await?;
                None
            } else {
                Some(start_execution(app, &target).await?)
            };
            started.push(Started { rule: target.owner, target: target.arn, execution });
        }
    }
    Ok(started)
}

/// The targets of both kinds of schedule: EventBridge's rules and Scheduler's.
async fn scheduled_targets(app: &App) -> Result<Vec<Target>> {
    let mut found = Vec::new();
    for rule in rules(app).await? {
        if rule["ScheduleExpression"].as_str().is_some_and(|expression| !expression.is_empty()) {
            found.extend(targets(app, &rule, &events::scheduled(&app.account, string(&rule, "Arn")?)).await?);
        }
    }
    for summary in list(app.emulator.get("scheduler", "/schedules").await?, "Schedules") {
        let name = string(&summary, "Name")?;
        let schedule = app.emulator.get("scheduler", &format!("/schedules/{}", sigv4::escape(name))).await?;
        found.push(Target::new(name, &schedule["Target"], &events::scheduled(&app.account, string(&summary, "Arn")?))?);
    }
    Ok(found)
}

/// Fires the schedule whose name or logical id, or failing that whose target, contains `name`.
pub async fn tick(app: &App, name: &str) -> Result<Value, Failure> {
    let (all, resources) = (scheduled_targets(app).await?, app.deployment.resources().await?);
    let mentions = |text: &str| !name.is_empty() && text.to_lowercase().contains(&name.to_lowercase());
    let by_name = |target: &&Target| {
        mentions(&target.owner)
            || resources.iter().any(|resource| resource.physical_id == target.owner && mentions(&resource.logical_id))
    };
    let mut chosen: Vec<_> = all.iter().filter(by_name).collect();
    if chosen.is_empty() {
        chosen.extend(all.iter().filter(|target| target.arn.rsplit(':').next().is_some_and(mentions)));
    }
    let [target] = chosen[..] else {
        let deployed: Vec<_> = all.iter().map(|target| &target.owner).collect();
        return Err(Failure::BadInput(format!(
            "{name:?} matches {} of the deployed schedules {deployed:?}, not one",
            chosen.len()
        )));
    };
    Ok(run_to_end(app, target).await?)
}

async fn run_to_end(app: &App, target: &Target) -> Result<Value> {
    if target.is_function() {
        return app.emulator.invoke(&target.arn, target.input.clone(), true).await;
    }
    let arn = start_execution(app, target).await?;
    loop {
        let execution = app.emulator.json(&STATES, "DescribeExecution", json!({"executionArn": arn})).await?;
        match string(&execution, "status")? {
            "RUNNING" => tokio::time::sleep(Duration::from_millis(200)).await,
            "SUCCEEDED" => return Ok(serde_json::from_str(string(&execution, "output")?)?),
            status => bail!("{arn} ended as {status}: {} {}", execution["error"], execution["cause"]),
        }
    }
}

/// Invokes a function named as `capacity`, as `CapacityFunction`, or by its deployed name.
pub async fn invoke(app: &App, name: &str, event: &Value) -> Result<Value, Failure> {
    let mut functions = app.deployment.resources().await?;
    functions.retain(|resource| resource.kind == "AWS::Lambda::Function");
    let short = |logical_id: &str| logical_id.trim_end_matches("Function").to_lowercase();
    let wanted = short(&name.replace('-', ""));
    let Some(function) =
        functions.iter().find(|function| short(&function.logical_id) == wanted || function.physical_id == name)
    else {
        let deployed: Vec<_> = functions.iter().map(|function| short(&function.logical_id)).collect();
        return Err(Failure::BadInput(format!("there is no function {name:?}; there are {}", deployed.join(", "))));
    };
    Ok(app.emulator.invoke(&function.physical_id, event.to_string(), true).await?)
}

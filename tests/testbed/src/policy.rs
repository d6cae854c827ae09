//! IAM's evaluation of identity policies. The emulator's own ignores the tags that ours depend on.

use std::collections::BTreeMap;

use serde_json::Value;

/// One permission that a call needs.
pub struct Access {
    pub action: String,
    pub resource: String,
    /// Condition keys, such as `aws:ResourceTag/team`.
    pub context: BTreeMap<String, String>,
}

impl Access {
    pub fn new(action: &str, resource: &str) -> Self {
        Self { action: action.into(), resource: resource.into(), context: BTreeMap::new() }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("because no identity-based policy allows the action")]
    Implicit,
    #[error("with an explicit deny in an identity-based policy")]
    Explicit,
    /// Guessing could let through what AWS would refuse.
    #[error("because the test bed can't evaluate the condition operator {0}")]
    UnknownOperator(String),
}

pub fn evaluate(policies: &[Value], access: &Access) -> Result<(), Denial> {
    let mut verdict = Err(Denial::Implicit);
    for statement in policies.iter().flat_map(|policy| one_or_many(&policy["Statement"])) {
        let action = |pattern: &str| like(&pattern.to_lowercase(), &access.action.to_lowercase());
        if !covers(statement, "Action", action)
            || !covers(statement, "Resource", |pattern| like(pattern, &access.resource))
            || !conditions_hold(&statement["Condition"], access)?
        {
            continue;
        }
        if statement["Effect"] != "Allow" {
            return Err(Denial::Explicit);
        }
        verdict = Ok(());
    }
    verdict
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn any_text(values: &Value, test: impl Fn(&str) -> bool) -> bool {
    one_or_many(values).iter().any(|value| value.as_str().map_or_else(|| test(&value.to_string()), &test))
}

/// Matches `Action` or `NotAction`, `Resource` or `NotResource`.
fn covers(statement: &Value, element: &str, test: impl Fn(&str) -> bool) -> bool {
    match (statement.get(element), statement.get(format!("Not{element}"))) {
        (Some(listed), _) => any_text(listed, test),
        (None, Some(excepted)) => !any_text(excepted, test),
        (None, None) => false,
    }
}

fn conditions_hold(conditions: &Value, access: &Access) -> Result<bool, Denial> {
    let mut all = true;
    for (operator, tests) in conditions.as_object().into_iter().flatten() {
        for (key, wanted) in tests.as_object().into_iter().flatten() {
            let actual = access.context.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value);
            let equal = actual.is_some_and(|actual| any_text(wanted, |wanted| wanted == actual));
            let alike = actual.is_some_and(|actual| any_text(wanted, |wanted| like(wanted, actual)));
            let holds = match operator.trim_end_matches("IfExists") {
                "StringEquals" | "Bool" => equal,
                "StringNotEquals" => !equal,
                "StringLike" | "ArnLike" | "ArnEquals" => alike,
                "StringNotLike" | "ArnNotLike" | "ArnNotEquals" => !alike,
                "Null" => any_text(wanted, |wanted| (wanted == "true") == actual.is_none()),
                _ => return Err(Denial::UnknownOperator(operator.clone())),
            };
            all &= holds || (actual.is_none() && operator.ends_with("IfExists"));
        }
    }
    Ok(all)
}

/// Matches with the wildcards `*` and `?`, as IAM and EC2's filters do.
pub fn like(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // matched[n]: the pattern so far matches the first n characters.
    let mut matched = vec![false; text.len() + 1];
    matched[0] = true;
    for symbol in pattern.chars() {
        if symbol == '*' {
            (1..matched.len()).for_each(|n| matched[n] |= matched[n - 1]);
        } else {
            (1..matched.len())
                .rev()
                .for_each(|n| matched[n] = matched[n - 1] && (symbol == '?' || symbol == text[n - 1]));
            matched[0] = false;
        }
    }
    matched[text.len()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resize(cluster: Option<&str>) -> Access {
        let mut access = Access::new(
            "autoscaling:SetDesiredCapacity",
            "arn:aws:autoscaling:r:1:autoScalingGroup:x:autoScalingGroupName/g",
        );
        access.context.extend(cluster.map(|name| ("aws:ResourceTag/bailiff/cluster".into(), name.into())));
        access
    }

    fn allow(condition: Value) -> Value {
        json!({"Statement": [{"Effect": "Allow", "Action": ["autoscaling:set*"], "Resource": "arn:aws:autoscaling:r:1:*/*", "Condition": condition}]})
    }

    #[test]
    fn a_tag_condition_admits_only_the_tagged_group() {
        let policies = [allow(json!({"StringEquals": {"aws:ResourceTag/bailiff/cluster": "demo"}}))];
        assert_eq!(evaluate(&policies, &resize(Some("demo"))), Ok(()));
        assert_eq!(evaluate(&policies, &resize(Some("other"))), Err(Denial::Implicit));
        assert_eq!(evaluate(&policies, &resize(None)), Err(Denial::Implicit));
    }

    #[test]
    fn another_action_or_resource_is_denied() {
        let policies = [allow(Value::Null)];
        assert_eq!(evaluate(&policies, &resize(None)), Ok(()));
        assert!(evaluate(&policies, &Access { action: "autoscaling:DeleteTags".into(), ..resize(None) }).is_err());
        assert!(evaluate(&policies, &Access { resource: "*".into(), ..resize(None) }).is_err());
    }

    #[test]
    fn a_deny_beats_an_allow() {
        let deny = json!({"Statement": {"Effect": "Deny", "NotAction": "ec2:*", "Resource": "*"}});
        assert_eq!(evaluate(&[allow(Value::Null), deny], &resize(None)), Err(Denial::Explicit));
    }

    #[test]
    fn an_unknown_operator_denies() {
        let policies = [allow(json!({"DateLessThan": {"aws:CurrentTime": "2999-01-01T00:00:00Z"}}))];
        assert_eq!(evaluate(&policies, &resize(None)), Err(Denial::UnknownOperator("DateLessThan".into())));
    }
}

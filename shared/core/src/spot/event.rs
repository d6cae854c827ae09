//! The EventBridge events that start Spot Guard.

use crate::{config::SpotSettings, ids::InstanceId, limits::DEADLINE_MARGIN, reason::Reason};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const WARNING: &str = "EC2 Spot Instance Interruption Warning";
const RECOMMENDATION: &str = "EC2 Instance Rebalance Recommendation";

/// In order of strength: a notice adds nothing after one at least as strong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeKind {
    Recommendation,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    pub at: Timestamp,
    pub deadline: Option<Timestamp>,
    /// A recommendation that we have stopped acting on.
    pub given_up: bool,
}

impl Notice {
    pub fn reason(&self, instance: &InstanceId) -> Reason {
        let instance = instance.clone();
        match self.deadline {
            Some(deadline) => Reason::Warned { instance, deadline },
            None => Reason::Recommended { instance },
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: NoticeKind,
    pub instance: InstanceId,
    pub time: Timestamp,
    /// Hibernation begins at once, with no two minutes.
    pub hibernates: bool,
}

impl Event {
    pub fn parse(event: &Value) -> Result<Self, Reason> {
        let malformed = |detail: String| Reason::Malformed { detail };
        let text = |pointer: &str| {
            let found = event.pointer(pointer).and_then(Value::as_str);
            found.ok_or_else(|| malformed(format!("it has no text at {}", pointer[1..].replace('/', "."))))
        };
        let shown = |text: &str| format!("{:?}", text.chars().take(60).collect::<String>());
        let kind = match text("/detail-type")? {
            WARNING => NoticeKind::Warning,
            RECOMMENDATION => NoticeKind::Recommendation,
            other => return Err(malformed(format!("detail-type {} is not one that we handle", shown(other)))),
        };
        let instance = text("/detail/instance-id")?;
        let instance = instance.parse::<InstanceId>().map_err(|error| malformed(error.to_string()))?;
        let time = text("/time")?;
        let time = time.parse().map_err(|_| malformed(format!("time {} is not RFC 3339", shown(time))))?;
        let hibernates = text("/detail/instance-action").is_ok_and(|action| action == "hibernate");
        Ok(Self { kind, instance, time, hibernates })
    }

    /// The warning that EventBridge should have delivered.
    pub fn missed_warning(instance: &InstanceId, time: Timestamp) -> Value {
        json!({
            "source": "bailiff.sweeper",
            "detail-type": WARNING,
            "time": time.to_string(),
            "detail": { "instance-id": instance },
        })
    }

    /// A time in the future counts as now. However late the event, the drain gets a few seconds.
    pub fn notice(&self, settings: &SpotSettings, now: Timestamp) -> Notice {
        let at = self.time.min(now);
        let deadline = match self.kind {
            NoticeKind::Recommendation => None,
            NoticeKind::Warning if self.hibernates => Some(at),
            NoticeKind::Warning => Some(at + settings.warning_notice),
        };
        let deadline = deadline.map(|it| it.max(now + DEADLINE_MARGIN * 2));
        Notice { kind: self.kind, at, deadline, given_up: false }
    }
}

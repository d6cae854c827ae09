//! Scaling activities: the only history that a group keeps.

use jiff::Timestamp;

use crate::Cloud;

/// AWS keeps six weeks. A bound by count keeps a long shortage cheap to clone.
const KEPT: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActivityStatus {
    PreInService,
    InProgress,
    Successful,
    Failed,
    Cancelled,
}

impl ActivityStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PreInService => "PreInService",
            Self::InProgress => "InProgress",
            Self::Successful => "Successful",
            Self::Failed => "Failed",
            Self::Cancelled => "Cancelled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    pub id: String,
    pub group: String,
    /// AWS gives this only inside the texts.
    pub instance: Option<String>,
    pub zone: String,
    pub description: String,
    pub cause: String,
    pub status: ActivityStatus,
    pub status_message: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

impl Cloud {
    /// A group's activities in the API's order: those in progress, then the rest, each newest first.
    pub fn activities(&self, group: &str) -> Vec<&Activity> {
        let mut all: Vec<_> = self.group(group).into_iter().flat_map(|group| &group.activities).collect();
        all.sort_by_key(|activity| activity.ended_at.is_some());
        all
    }

    /// An activity that starts now, for the caller to finish describing and to record.
    pub(crate) fn new_activity(&mut self, group: &str, zone: &str, description: String, cause: &str) -> Activity {
        Activity {
            id: self.uuid(),
            group: group.into(),
            instance: None,
            zone: zone.into(),
            description,
            cause: format!("At {:.0} {cause}", self.now),
            status: ActivityStatus::InProgress,
            status_message: None,
            started_at: self.now,
            ended_at: None,
        }
    }

    pub(crate) fn record(&mut self, activity: Activity) {
        let activities = &mut self.group_mut(&activity.group).activities;
        activities.push_front(activity);
        activities.truncate(KEPT);
    }

    pub(crate) fn end_activity(&mut self, instance: &str, status: ActivityStatus) {
        let (now, group) = (self.now, self.instances[instance].group.clone());
        let open = self
            .group_mut(&group)
            .activities
            .iter_mut()
            .find(|activity| activity.ended_at.is_none() && activity.instance.as_deref() == Some(instance));
        if let Some(activity) = open {
            activity.status = status;
            activity.ended_at = Some(now);
        }
    }
}

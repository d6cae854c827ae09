//! The parts of Kubernetes objects that decisions depend on.

use crate::ids::{InstanceId, NodeName, PodUid};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

pub type Labels = BTreeMap<String, String>;

/// Amounts by resource name, in thousandths of a core, a byte, a pod or a device.
pub type Resources = BTreeMap<String, i64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: String,
    pub resource_version: String,
    pub provider_id: String,
    /// When the Ready condition last became true. `None` unless it is true now.
    pub ready_since: Option<Timestamp>,
    pub unschedulable: bool,
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub attached_volumes: usize,
}

impl Node {
    /// Private addresses, and so Node names, are reused. The providerID says whose Node this is.
    pub fn runs_on(&self, instance: &InstanceId) -> bool {
        let path = self.provider_id.strip_prefix("aws://");
        path.and_then(|path| path.rsplit('/').next()) == Some(instance.as_str())
    }

    /// Ready, and open to new pods.
    pub fn is_serving(&self) -> bool {
        self.ready_since.is_some() && !self.unschedulable
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    /// `timeAdded`, from which tolerations of a NoExecute taint count.
    pub added_at: Option<Timestamp>,
}

/// A merge patch that applies only to the version of the Node that was read. `None` removes a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePatch {
    pub resource_version: String,
    pub unschedulable: Option<bool>,
    /// The whole list, others' taints included.
    pub taints: Option<Vec<Taint>>,
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
}

/// A Kubernetes Event about a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEvent {
    pub node: NodeName,
    /// In UpperCamelCase.
    pub reason: String,
    pub message: String,
    pub warning: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: PodUid,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodRef,
    pub node: Option<NodeName>,
    pub kind: PodKind,
    /// Succeeded or Failed.
    pub finished: bool,
    /// Of priority class system-cluster-critical or system-node-critical.
    pub critical: bool,
    pub grace_seconds: i64,
    pub started_at: Option<Timestamp>,
    /// `deletionTimestamp`: when its grace period ends.
    pub deleted_by: Option<Timestamp>,
    pub annotations: Labels,
    /// Its PersistentVolumeClaims, those of generic ephemeral volumes aside.
    pub claims: Vec<String>,
    pub needs: Needs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodKind {
    Ordinary,
    DaemonSet,
    Mirror,
}

impl Pod {
    /// Whether a drain has to move it.
    pub fn must_move(&self) -> bool {
        self.kind == PodKind::Ordinary && !self.finished
    }
}

/// What a pod asks of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// The pod's effective requests, without the one `pods` that it also takes.
    pub requests: Resources,
    pub node_selector: Labels,
    /// Required node affinity: any one term. Empty where there is none.
    pub affinity: Vec<Term>,
    pub tolerations: Vec<Toleration>,
}

/// Requirements that must all hold. A `matchFields` entry has the key `metadata.name`.
pub type Term = Vec<Requirement>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

/// Absent fields are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

/// The PersistentVolume behind a claim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// A `local` or `hostPath` volume, whose data dies with the node.
    pub local: bool,
    /// Where it can be attached: any one term. Empty for anywhere.
    pub affinity: Vec<Term>,
}

/// The API server's answer to an eviction.
#[derive(Clone, Debug, PartialEq)]
pub enum Eviction {
    Started,
    /// Not found, or the name now belongs to another pod.
    Gone,
    /// By a PodDisruptionBudget, by several matching at once, or by admission. Carries the server's words.
    Refused(String),
}

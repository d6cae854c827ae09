//! What Auto Scaling and EC2 say about groups and instances.

pub use crate::activity::LaunchFailure;
use crate::ids::{ClusterName, GroupName, InstanceId, NodeName, Zone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const CLUSTER_TAG: &str = "bailiff/cluster";
pub const FALLBACK_TAG: &str = "bailiff/fallback-group";
pub const NODE_GROUP_TAG: &str = "eks:nodegroup-name";

/// Sizes and weights are in the group's own units: instances, unless it has weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: GroupName,
    /// The value of [`CLUSTER_TAG`].
    pub cluster: Option<ClusterName>,
    /// The value of [`FALLBACK_TAG`]: a group or a managed node group.
    pub fallback: Option<String>,
    /// The value of [`NODE_GROUP_TAG`].
    pub node_group: Option<String>,
    pub min: i32,
    pub desired: i32,
    pub max: i32,
    pub zones: Vec<Zone>,
    /// By instance type. Empty where every instance counts as one. In vCPUs or memory, only of the types that it runs.
    pub weights: BTreeMap<String, i32>,
    #[serde(default)]
    pub unit: Unit,
    /// False with a launch configuration, mixed purchase options or a warm pool. Also where the unit is not the group's
    /// own, since a reply doesn't say what its instances weigh.
    pub takes_launch_instances: bool,
    pub capacity_rebalance: bool,
    pub launch_suspended: bool,
    pub terminate_suspended: bool,
    /// AZRebalance is not suspended.
    #[serde(default)]
    pub rebalances_zones: bool,
    /// Every new instance is protected from scale-in.
    #[serde(default)]
    pub protects_new: bool,
    #[serde(serialize_with = "packing::pack", deserialize_with = "packing::unpack")]
    pub instances: Vec<Listed>,
}

/// With more instances, a storm's reads of a group and of its ledger could use up a partition of the table.
pub const LARGE: usize = 250;

/// A large group's instances are stored in a fifth of the bytes.
mod packing {
    use super::{InstanceId, LARGE, Listed};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Instances {
        Plain(Vec<Listed>),
        /// `ids` has `ID:KIND` for each, where the kind is the place of one that is like it.
        Packed {
            kinds: Vec<Listed>,
            ids: String,
        },
    }

    pub fn pack<S: Serializer>(all: &[Listed], to: S) -> Result<S::Ok, S::Error> {
        if all.len() <= LARGE {
            return all.serialize(to);
        }
        let (mut kinds, mut ids, blank) = (Vec::new(), String::new(), InstanceId::new(""));
        for listed in all {
            let kind = Listed { id: blank.clone(), ..listed.clone() };
            let at = kinds.iter().position(|it| *it == kind).unwrap_or(kinds.len());
            kinds.extend((at == kinds.len()).then_some(kind));
            ids += &format!("{}:{at} ", listed.id);
        }
        Instances::Packed { kinds, ids }.serialize(to)
    }

    pub fn unpack<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Listed>, D::Error> {
        let (kinds, ids) = match Instances::deserialize(from)? {
            Instances::Plain(all) => return Ok(all),
            Instances::Packed { kinds, ids } => (kinds, ids),
        };
        let listed = |word: &str| {
            let (id, at) = word.split_once(':')?;
            Some(Listed { id: InstanceId::new(id), ..kinds.get(at.parse::<usize>().ok()?)?.clone() })
        };
        ids.split_whitespace()
            .map(|word| listed(word).ok_or_else(|| Error::custom("an instance is of no kind")))
            .collect()
    }
}

/// `DesiredCapacityType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    /// Instances, or the weights that the group gives them.
    #[default]
    Units,
    Vcpu,
    MemoryMib,
}

impl Unit {
    pub fn parse(text: &str) -> Option<Self> {
        [("units", Self::Units), ("vcpu", Self::Vcpu), ("memory-mib", Self::MemoryMib)]
            .into_iter()
            .find_map(|(name, unit)| (name == text).then_some(unit))
    }
}

/// An instance as its group lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub id: InstanceId,
    pub zone: Zone,
    pub weight: i32,
    pub lifecycle: Lifecycle,
    pub protected: bool,
    /// A lifecycle hook holds it.
    pub hooked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lifecycle {
    /// Counted towards desired capacity but not in service.
    Pending,
    InService,
    Terminating,
    /// Standby, detached or in the warm pool.
    Aside,
}

impl Lifecycle {
    /// A state that we don't know counts as capacity, so that nothing is launched or removed for it.
    pub fn parse(state: &str) -> Self {
        let aside = ["Standby", "EnteringStandby", "Detach", "Warmed"];
        if state == "InService" {
            Self::InService
        } else if state.starts_with("Terminat") {
            Self::Terminating
        } else if aside.iter().any(|prefix| state.starts_with(prefix)) {
            Self::Aside
        } else {
            Self::Pending
        }
    }

    pub fn is_hooked(state: &str) -> bool {
        state.ends_with(":Wait")
    }

    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::InService)
    }
}

impl Group {
    /// An empty group with no tags.
    pub fn new(name: GroupName) -> Self {
        Self {
            name,
            cluster: None,
            fallback: None,
            node_group: None,
            min: 0,
            desired: 0,
            max: 0,
            zones: Vec::new(),
            weights: BTreeMap::new(),
            unit: Unit::Units,
            takes_launch_instances: true,
            capacity_rebalance: false,
            launch_suspended: false,
            terminate_suspended: false,
            rebalances_zones: true,
            protects_new: false,
            instances: Vec::new(),
        }
    }

    pub fn belongs_to(&self, cluster: &ClusterName) -> bool {
        self.cluster.as_ref() == Some(cluster)
    }

    /// By its own name, or its managed node group's.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_str() == name || self.node_group.as_deref() == Some(name)
    }

    /// Whether a list of names, which may be empty for all, has it.
    pub fn is_among(&self, names: &[String]) -> bool {
        names.is_empty() || names.iter().any(|name| self.is_named(name))
    }

    /// Whether AZRebalance would end a node if its zones came to differ by two.
    pub fn evens_zones(&self) -> bool {
        self.rebalances_zones && self.zones.len() > 1
    }

    pub fn listed(&self, id: &InstanceId) -> Option<&Listed> {
        self.instances.iter().find(|listed| listed.id == *id)
    }

    pub fn live(&self) -> impl Iterator<Item = &Listed> {
        self.instances.iter().filter(|listed| listed.lifecycle.is_live())
    }

    pub fn live_capacity(&self) -> i32 {
        self.live().map(|listed| listed.weight).sum()
    }

    /// Desired capacity with no instance in it. Negative when more is live than is desired.
    pub fn shortfall(&self) -> i32 {
        self.desired - self.live_capacity()
    }

    pub fn is_weighted(&self) -> bool {
        !self.weights.is_empty() || self.unit != Unit::Units
    }

    pub fn size_of(&self, zone: &Zone) -> usize {
        self.live().filter(|listed| listed.zone == *zone).count()
    }

    pub fn weight_of(&self, instance_type: &str) -> i32 {
        self.weights.get(instance_type).copied().unwrap_or(1)
    }
}

/// One read of a group, which steps share through the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// When the read began.
    pub read_at: Timestamp,
    pub group: Group,
    /// Read only while the group is short.
    pub last_failure: Option<LaunchFailure>,
}

/// An instance as EC2 describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    /// From the tag `aws:autoscaling:groupName`.
    pub group: Option<GroupName>,
    pub zone: Zone,
    pub private_dns: Option<String>,
    pub launched_at: Timestamp,
    pub power: Power,
    pub spot: bool,
    pub image: Option<String>,
    pub instance_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// `pending` or `running`.
    On,
    /// `shutting-down` or `stopping`.
    GoingOff,
    /// `terminated` or `stopped`.
    Off,
}

impl Instance {
    /// The names that EKS and the usual bootstrap scripts give this instance's Node, likeliest first.
    pub fn node_names(&self) -> Vec<NodeName> {
        let dns = self.private_dns.as_deref().filter(|dns| !dns.is_empty());
        let host = dns.and_then(|dns| dns.split('.').next());
        let mut names: Vec<NodeName> = Vec::new();
        for name in [dns, Some(self.id.as_str()), host].into_iter().flatten() {
            if !names.iter().any(|known| known.as_str() == name) {
                names.push(NodeName::new(name));
            }
        }
        names
    }
}

/// The launch templates of a group and of its live instances, by id, with `$Latest` and `$Default` resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Templates {
    /// Several where instance types have their own. None with a launch configuration.
    pub current: BTreeSet<(String, i64)>,
    /// Those that instance types have of their own.
    pub images: BTreeSet<String>,
    /// An instance whose version isn't a number is left out.
    pub instances: BTreeMap<InstanceId, (String, i64)>,
}

impl Templates {
    /// How the instance's template differs from its group's, and whether that makes it the older.
    pub fn drift(&self, instance: &InstanceId) -> Option<(String, bool)> {
        let own = self.instances.get(instance).filter(|it| !self.current.is_empty() && !self.current.contains(it))?;
        let (template, version) = own;
        Some(match self.current.iter().find(|(id, _)| id == template) {
            Some((_, current)) => (
                format!("its launch template is at version {version}, and its group's at {current}"),
                version < current,
            ),
            None => (format!("its group no longer uses its launch template {template}"), true),
        })
    }
}

/// The hooks that EKS puts on the groups of managed node groups, and completes itself.
pub const EKS_HOOKS: [&str; 2] = ["Terminate-LC-Hook", "Launch-LC-Hook"];

/// A lifecycle hook of a group.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub name: String,
    /// Otherwise it is a terminate hook.
    pub launching: bool,
    /// How long it holds an instance with no heartbeat.
    pub heartbeat: SignedDuration,
    /// How long it can with them.
    pub limit: SignedDuration,
}

/// A spot instance that EC2 has marked for interruption, or has taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Interruption {
    pub instance: InstanceId,
    /// When it was marked. `None` once it has been taken.
    pub marked_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchRequest {
    pub group: GroupName,
    pub zone: Zone,
    pub units: i32,
    pub token: String,
}

/// LaunchInstances reports a lack of capacity inside a successful reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchReply {
    pub instances: Vec<Launched>,
    /// Each as `Code: message`.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launched {
    pub id: InstanceId,
    pub instance_type: String,
}

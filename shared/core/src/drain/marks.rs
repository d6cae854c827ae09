//! What we write on Nodes. Each mark says on the Node itself that it is ours, in the same patch, so
//! that we undo nobody else's.

use crate::{
    cluster::{Node, NodePatch},
    gate::Urgency,
};
use jiff::Timestamp;

/// `voluntary` or `forced`: we are draining this node.
pub const DRAINING: &str = "bailiff/draining";
/// It was open to pods before we cordoned it.
pub const CORDONED: &str = "bailiff/cordoned";
/// We set [`SCALE_DOWN_DISABLED`].
pub const SHIELDED: &str = "bailiff/shielded";
/// Written by every undo. That changes the Node's version even where there was nothing to undo,
/// so a patch from a slow step that read the Node earlier is refused.
pub const RELEASED_AT: &str = "bailiff/released-at";

pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

const OURS: &str = "bailiff";
const FORCED: &str = "forced";

fn patch_for(node: &Node) -> NodePatch {
    NodePatch { resource_version: node.resource_version.clone(), ..NodePatch::default() }
}

fn is_forced(node: &Node) -> bool {
    node.annotations.get(DRAINING).is_some_and(|value| value == FORCED)
}

/// Cordons the node and takes it out of load balancers. `None` if that is done already.
pub fn cordon(node: &Node, urgency: Urgency) -> Option<NodePatch> {
    let mut patch = patch_for(node);
    let kind = if urgency == Urgency::Forced || is_forced(node) { FORCED } else { "voluntary" };
    if node.annotations.get(DRAINING).is_none_or(|value| value != kind) {
        patch.annotations.insert(DRAINING.into(), Some(kind.into()));
    }
    if !node.unschedulable {
        patch.unschedulable = Some(true);
        patch.annotations.insert(CORDONED.into(), Some("true".into()));
    }
    if !node.labels.contains_key(NO_LOAD_BALANCERS) {
        patch.labels.insert(NO_LOAD_BALANCERS.into(), Some(OURS.into()));
    }
    (patch != patch_for(node)).then_some(patch)
}

/// Keeps Cluster Autoscaler off a new node while it is still empty. `None` if something does already.
pub fn shield(node: &Node) -> Option<NodePatch> {
    if node.annotations.contains_key(SCALE_DOWN_DISABLED) {
        return None;
    }
    let mut patch = patch_for(node);
    for key in [SCALE_DOWN_DISABLED, SHIELDED] {
        patch.annotations.insert(key.into(), Some("true".into()));
    }
    Some(patch)
}

/// Takes off our voluntary cordon, our shield or both. The cordon of a forced drain stays.
pub fn undo(node: &Node, cordon: bool, shield: bool, now: Timestamp) -> NodePatch {
    let mut patch = patch_for(node);
    patch.annotations.insert(RELEASED_AT.into(), Some(now.to_string()));
    if cordon && !is_forced(node) {
        if node.annotations.contains_key(CORDONED) {
            patch.unschedulable = Some(false);
        }
        if node.labels.get(NO_LOAD_BALANCERS).is_some_and(|value| value == OURS) {
            patch.labels.insert(NO_LOAD_BALANCERS.into(), None);
        }
        patch.annotations.extend([DRAINING, CORDONED].map(|key| (key.into(), None)));
    }
    if shield && node.annotations.contains_key(SHIELDED) {
        patch.annotations.extend([SCALE_DOWN_DISABLED, SHIELDED].map(|key| (key.into(), None)));
    }
    patch
}

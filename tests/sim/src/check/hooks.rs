//! The promises as they apply to lifecycle hooks. Completing a terminate hook is as good as terminating.

use super::Promise;
use crate::{minutes, world::World};
use bailiff_core::{ids::GroupName, limits::DEADLINE_MARGIN};
use bailiff_model::Transition;

impl World {
    pub(crate) fn check_hook_is_ours(&mut self, group: &GroupName, hook: &str) {
        let named = self.checker.config.spot_for(group).lifecycle_hooks.iter().any(|ours| ours == hook);
        if !named || (self.cloud.group(group.as_str()).is_some() && !self.is_ours(group.as_str())) {
            self.violate(Promise::OursOnly, format!("answered hook {hook} of {group}"));
        }
    }

    pub(crate) fn check_hook_completion(&mut self, group: &GroupName, hook: &str, id: &str) {
        self.check_hook_is_ours(group, hook);
        let Some(action) = self.cloud.instance(id).and_then(|it| it.actions.iter().find(|it| it.hook.name == hook))
        else {
            return;
        };
        if action.hook.transition == Transition::Launching {
            if self.cluster.kubelet_of(id).is_none() {
                self.violate(Promise::ReplaceFirst, format!("let {id} into service with no Node"));
            }
            return;
        }
        let allowed = self.checker.config.spot_for(group).hook_timeout.min(action.hook.global_timeout() - minutes(3));
        if self.now < action.started_at + allowed - DEADLINE_MARGIN {
            self.check_drained(id);
        }
    }
}

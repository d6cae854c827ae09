//! Lifecycle hooks, which hold an instance on its way in or out. None delays a spot reclaim.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{ApiError, Cloud, Event, Lifecycle, TerminationCause};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Transition {
    Launching,
    Terminating,
}

impl Transition {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Launching => "autoscaling:EC2_INSTANCE_LAUNCHING",
            Self::Terminating => "autoscaling:EC2_INSTANCE_TERMINATING",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum HookResult {
    Continue,
    Abandon,
}

impl HookResult {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Continue => "CONTINUE",
            Self::Abandon => "ABANDON",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub name: String,
    pub transition: Transition,
    pub heartbeat: SignedDuration,
    pub default_result: HookResult,
}

impl Hook {
    /// The longest that heartbeats can hold an instance.
    pub fn global_timeout(&self) -> SignedDuration {
        (self.heartbeat * 100).min(SignedDuration::from_hours(48))
    }
}

/// One hook holding one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LifecycleAction {
    pub hook: Hook,
    pub token: String,
    pub started_at: Timestamp,
    pub expires_at: Timestamp,
}

/// The two ways in which a call can name a lifecycle action.
#[derive(Clone, Copy, Debug)]
pub enum ActionRef<'a> {
    Token(&'a str),
    Instance(&'a str),
}

impl Cloud {
    pub fn complete_lifecycle_action(
        &mut self,
        group: &str,
        hook: &str,
        action: ActionRef,
        result: HookResult,
    ) -> Result<(), ApiError> {
        let (id, index) = self.find_action(group, hook, action)?;
        self.end_action(&id, index, result, false);
        Ok(())
    }

    pub fn record_heartbeat(&mut self, group: &str, hook: &str, action: ActionRef) -> Result<(), ApiError> {
        let (id, index) = self.find_action(group, hook, action)?;
        let now = self.now;
        let action = &mut self.instance_mut(&id).actions[index];
        action.expires_at = (now + action.hook.heartbeat).min(action.started_at + action.hook.global_timeout());
        Ok(())
    }

    /// Replaces the hook of the same name, if there is one.
    pub fn put_hook(&mut self, group: &str, hook: Hook) -> Result<(), ApiError> {
        self.update_group(group, |spec| {
            spec.hooks.retain(|old| old.name != hook.name);
            spec.hooks.push(hook);
        })
    }

    /// Instances that the hook holds are abandoned if launching, and let go if terminating.
    pub fn delete_hook(&mut self, group: &str, name: &str) -> Result<(), ApiError> {
        let hook = self.find_group(group)?.spec.hooks.iter().find(|hook| hook.name == name);
        let missing = || ApiError::Invalid(format!("No Lifecycle Hook found with name {name} for group {group}"));
        let result = match hook.ok_or_else(missing)?.transition {
            Transition::Launching => HookResult::Abandon,
            Transition::Terminating => HookResult::Continue,
        };
        self.update_group(group, |spec| spec.hooks.retain(|hook| hook.name != name))?;
        while let Some((id, index)) = self.position(group, |_, action| action.hook.name == name) {
            self.end_action(&id, index, result, false);
        }
        Ok(())
    }

    fn position(&self, group: &str, wanted: impl Fn(&str, &LifecycleAction) -> bool) -> Option<(String, usize)> {
        self.members(group).find_map(|member| {
            let index = member.actions.iter().position(|action| wanted(&member.id, action))?;
            Some((member.id.clone(), index))
        })
    }

    fn find_action(&self, group: &str, hook: &str, named: ActionRef) -> Result<(String, usize), ApiError> {
        self.find_group(group)?;
        let found = self.position(group, |id, action| {
            action.hook.name == hook
                && match named {
                    ActionRef::Token(token) => action.token == token,
                    ActionRef::Instance(instance) => id == instance,
                }
        });
        found.ok_or_else(|| {
            ApiError::NoLifecycleAction(match named {
                ActionRef::Token(token) => format!("token {token}"),
                ActionRef::Instance(id) => format!("instance ID {id}"),
            })
        })
    }

    /// Returns whether any hook now holds the instance.
    pub(crate) fn start_hooks(&mut self, id: &str, transition: Transition) -> bool {
        let hooks: Vec<_> = self.groups[&self.instances[id].group].spec.hooks_on(transition).cloned().collect();
        for hook in hooks {
            let action = LifecycleAction {
                token: self.uuid(),
                started_at: self.now,
                expires_at: self.now + hook.heartbeat,
                hook,
            };
            let (hook, token) = (action.hook.name.clone(), action.token.clone());
            self.note_instance(id, |instance| Event::HookStarted { instance, hook, transition, token });
            self.instance_mut(id).actions.push(action);
        }
        !self.instances[id].actions.is_empty()
    }

    pub(crate) fn expire_action(&mut self, id: &str) {
        let actions = &self.instances[id].actions;
        if let Some(index) = actions.iter().position(|action| action.expires_at <= self.now) {
            self.end_action(id, index, actions[index].hook.default_result, true);
        }
    }

    fn end_action(&mut self, id: &str, index: usize, result: HookResult, timed_out: bool) {
        let actions = &mut self.instance_mut(id).actions;
        let Hook { name: hook, transition, .. } = actions.remove(index).hook;
        let others_wait = !actions.is_empty();
        self.note_instance(id, |instance| Event::HookEnded { instance, hook, result, timed_out });
        match (transition, result) {
            (_, HookResult::Continue) if others_wait => {}
            (Transition::Launching, HookResult::Continue) => self.enter_service(id),
            (Transition::Launching, HookResult::Abandon) => {
                let why = "an instance was taken out of service in response to a launch failure.";
                self.begin_termination(id, TerminationCause::LaunchAbandoned, why);
            }
            (Transition::Terminating, _) => self.begin_shutdown(id, Lifecycle::TerminatingProceed),
        }
    }
}

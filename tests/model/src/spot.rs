//! EC2's two signals that a spot instance is about to go.

use jiff::Timestamp;

use crate::{ApiError, Cloud, Event, Market, Warning};

impl Cloud {
    /// Marks an instance for termination as of `at`, which may lie in the past. It is reclaimed when the
    /// notice runs out. An instance has one warning: asking again returns the first.
    pub fn warn(&mut self, id: &str, at: Timestamp) -> Result<Warning, ApiError> {
        if let Some(first) = self.instance(id).and_then(|instance| instance.warning) {
            return Ok(first);
        }
        self.check_interruptible(id)?;
        let warning = Warning { at, deadline: at + self.timings.warning_notice };
        self.instance_mut(id).warning = Some(warning);
        self.note_instance(id, |instance| Event::Warned { instance, deadline: warning.deadline });
        Ok(warning)
    }

    /// A rebalance recommendation. Nothing follows from it unless the group has Capacity Rebalancing on.
    pub fn recommend_rebalance(&mut self, id: &str) -> Result<(), ApiError> {
        self.check_interruptible(id)?;
        let now = self.now;
        self.instance_mut(id).recommended_at.get_or_insert(now);
        self.note_instance(id, |instance| Event::Recommended { instance });
        Ok(())
    }

    fn check_interruptible(&self, id: &str) -> Result<(), ApiError> {
        match self.instance(id) {
            None => Err(ApiError::NoSuchInstance(id.into())),
            Some(instance) if instance.market != Market::Spot => {
                Err(ApiError::Invalid(format!("{id} is not a spot instance")))
            }
            Some(instance) if instance.is_off() => Err(ApiError::Invalid(format!("{id} is already terminated"))),
            Some(_) => Ok(()),
        }
    }
}

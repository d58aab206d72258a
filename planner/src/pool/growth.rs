//! Fits growth to what Azure has to give.

use super::member::Member;
use super::{Action, Planner, Wait};
use crate::placement::Shortfall;

impl<'a> Planner<'a> {
    /// How many of `wanted` more instances to ask a scale set for.
    pub(super) fn obtainable(&mut self, wanted: u32) -> u32 {
        let shortfall = self.observation.market.as_ref().and_then(|market| market.shortfall(wanted, self.now));
        // What an externally scaled set starts with becomes its replica count, so it must ask for all.
        let lacking = shortfall.as_ref().filter(|_| !self.spec.scaled_outside).map_or(0, |shortfall| shortfall.count);
        self.report(shortfall);
        wanted - lacking
    }

    /// `sound` are the instances that stay, over whose zones the new ones are spread.
    pub(super) fn launch(&mut self, wanted: u32, sound: impl Iterator<Item = &'a Member<'a>>) -> Option<Action> {
        let market = self.observation.market.as_ref()?;
        let zones = sound.map(|member| member.instance.zone.as_deref());
        let (mut offerings, shortfall) = market.choose(wanted, zones, self.now, self.seed);
        self.report(shortfall);
        offerings.truncate(market.room as usize);
        (!offerings.is_empty()).then_some(Action::Launch { offerings })
    }

    fn report(&mut self, shortfall: Option<Shortfall>) {
        self.plan.replan_at = shortfall.as_ref().and_then(Shortfall::retry_at);
        self.plan.waits.extend(shortfall.map(Wait::Shortfall));
    }
}

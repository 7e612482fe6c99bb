//! Tests which of a plan's factors the failure needs, by turning each off at random.

use super::Shrinker;
use crate::exec::Request;
use crate::plan::Factor;
use crate::search::{Batch, Halt};
use crate::stats::Tally;
use serde::{Deserialize, Serialize};

/// The plan without this factor is the nearest one that passes, if any does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Need {
    pub factor: Factor,
    pub with: Tally,
    pub without: Tally,
}

impl Shrinker<'_, '_> {
    /// Nothing where the trials show no clear difference. A factor that does no good leaves the plan.
    pub fn need(&mut self, factor: Factor) -> Result<Option<Need>, Halt> {
        if !self.plan.has(factor) {
            return Ok(None);
        }
        let requests = [self.plan.clone(), self.plan.without(factor)].map(Request::start);
        // Each look is a chance to be fooled, so an early stop asks for much more than the last.
        let is_clear =
            |[with, without]: [Tally; 2]| with.trials >= 10 && with.chance_of_lead_over(without) < 1e-4;
        let batch = Batch { least: 10, ..self.batch((80.0 / self.rate().max(0.01)) as u64) };
        let [with, without] =
            self.lab.contrast(batch, requests.each_ref(), &self.signature, is_clear)?.map(|side| side.tally);
        let is_needed = with.chance_of_lead_over(without) < 0.025;
        if !is_needed && without.failures >= 10 && without.rate() >= 0.9 * with.rate() {
            self.plan = self.plan.without(factor);
        }
        Ok(is_needed.then_some(Need { factor, with, without }))
    }
}

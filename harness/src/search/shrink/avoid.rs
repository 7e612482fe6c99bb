//! Looks for a change that avoids the failure: another order, or a package not being installed.
//!
//! Almost any change can hide a memory bug. So a change must survive a new hunt, beside a sham that
//! runs the same plans without it and must still fail.

use super::Shrinker;
use crate::exec::{Import, Request};
use crate::plan::order::{label, respects};
use crate::plan::{Factor, Plan};
use crate::search::Halt;
use crate::stats::Tally;
use crate::target::StepKind;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow;
use std::time::Duration;

const MAX_TRIALS: u64 = 300;
const MAX_CHANGES: usize = 8;
const LEAST_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Avoidance {
    pub change: String,
    /// Under stress, with no failure of any kind.
    pub trials: u64,
    pub sham: Tally,
}

impl Shrinker<'_, '_> {
    pub fn avoidances(&mut self) -> Result<Vec<Avoidance>, Halt> {
        let mut found = Vec::new();
        if self.lab.space.can_step && self.rate() >= 0.3 {
            for (change, plan) in self.other_orders() {
                if let Some(avoidance) = self.try_avoiding(change, &plan)? {
                    found.push(avoidance);
                    break;
                }
            }
            for package in optional_packages(&self.log_imports()?) {
                let plan = self.plan.changed(|plan| plan.cut.hidden.push(package.clone()));
                found.extend(self.try_avoiding(format!("hidden when `{package}` is not installed"), &plan)?);
            }
        }
        Ok(found)
    }

    /// The written order, and then each import as late as it can go.
    fn other_orders(&self) -> Vec<(String, Plan)> {
        let (steps, plan) = (&self.lab.space.steps, &self.plan);
        if !self.lab.space.vary.contains(&Factor::Order) {
            return Vec::new();
        } else if plan.has(Factor::Order) {
            return vec![("keep the order as written".into(), plan.without(Factor::Order))];
        }
        let kept = plan.sequence(steps.len());
        let postponed = |(at, &import): (usize, &usize)| {
            (at + 1..kept.len()).rev().find_map(|to| {
                let mut order = Plan::default().sequence(steps.len());
                order[import..=kept[to]].rotate_left(1);
                let change = format!(
                    "move {} after {}",
                    label(import, &plan.cut, steps),
                    label(kept[to], &plan.cut, steps)
                );
                let is_free = kept[at + 1..=to].iter().all(|&passed| {
                    !steps[passed].after.contains(&import) && !steps[passed].uses.contains(&import)
                });
                (is_free || respects(&order, steps))
                    .then(|| (change, plan.changed(|plan| plan.order.steps = order)))
            })
        };
        let imports = kept
            .iter()
            .enumerate()
            .filter(|(_, step)| steps[**step].kind == StepKind::Import && !steps[**step].keep);
        imports.filter_map(postponed).take(MAX_CHANGES).collect()
    }

    fn try_avoiding(&mut self, change: String, changed: &Plan) -> Result<Option<Avoidance>, Halt> {
        if !self.has_time() {
            return Ok(None);
        }
        let mut batch = self.batch(MAX_TRIALS * 4 / 3);
        batch.deadline = batch.deadline.min(self.lab.now() + LEAST_TIME.max(self.lab.pace * 20));
        let (failing, signature) = (&self.plan, &self.signature);
        let is_sham = |number: u64| number % 4 == 3;
        let (mut stressed, mut sham, mut drawn) = (Tally::default(), Tally::default(), failing.clone());
        self.lab.series(
            batch,
            |number, space, rng| {
                // The sham repeats the plan before it. The first is the one that is known to fail.
                if number > 0 && !is_sham(number) {
                    drawn = if rng.random() { failing.nudged(space, rng) } else { Plan::sample(space, rng) };
                }
                let model = if is_sham(number) { failing } else { changed };
                Request::start(
                    drawn.changed(|plan| (plan.order, plan.cut) = (model.order.clone(), model.cut.clone())),
                )
            },
            |number, trial| {
                if is_sham(number) {
                    sham.add(trial.shows(signature))
                } else {
                    stressed.add(trial.failure().is_some())
                }
                if stressed.failures > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        let survives = stressed.failures == 0 && sham.chance_of_lead_over(stressed) < 0.01;
        Ok(survives.then_some(Avoidance { change, trials: stressed.trials, sham }))
    }
}

/// The installed packages that only other packages import.
fn optional_packages(log: &[Import]) -> Vec<String> {
    let is_installed = |import: &&Import| !import.name.contains('.') && import.origin.contains("-packages/");
    let indirect = log.iter().filter(is_installed).filter(|import| import.importer != "__main__");
    // The last ones are nearest to the failure.
    indirect.rev().take(MAX_CHANGES).map(|import| import.name.clone()).collect()
}

//! Runs single plans that someone else has chosen, and saves one that fails.

use super::gauge::Gauge;
use super::{Error, Options, describe, reduce};
use crate::exec::{Probe, Request};
use crate::plan::order::inversions;
use crate::plan::{Plan, Space};
use crate::search::{Finding, Halt, Status, Trial};
use crate::store::Knowledge;
use crate::store::case::Case;
use crate::store::summary::FindingSummary;
use crate::target::Target;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

/// More steps have too many pairs.
const MAX_ORDERED: usize = 200;

pub struct Prober {
    gauge: Gauge<'static>,
    /// It learns nothing from the trials, so that the same bytes keep giving the same plan.
    pub space: Space,
}

#[derive(Default)]
pub struct Probed {
    pub failure: Option<(Finding, FindingSummary)>,
    pub features: Vec<u64>,
}

impl Prober {
    /// `memory` is a file that keeps what plans are drawn from, for the next process.
    pub fn new(target: &Target, options: &Options, memory: Option<&Path>) -> Result<Self, Error> {
        let mut gauge = Gauge::new(target, &Plan::default(), options, &())?;
        gauge.survey()?;
        let mut knowledge = Knowledge::of(&gauge.lab.space);
        if let Some(path) = memory {
            knowledge = knowledge.remembered(path)?;
        }
        Ok(Self { space: knowledge.applied_to(&gauge.lab.space), gauge })
    }

    pub fn run(&mut self, plan: &Plan) -> Result<Probed, Error> {
        let lab = &self.gauge.lab;
        plan.validate(&lab.target.steps).map_err(Halt::CannotRun)?;
        if !lab.space.allows(plan) {
            return Ok(Probed::default());
        }
        let request = Request { probe: Probe::Coverage, ..Request::start(plan.clone()) };
        let Some(trial) = self.gauge.once(request)? else { return Ok(Probed::default()) };
        let failure = trial.failure().map(|failure| {
            let known = self.gauge.findings.iter().find(|known| trial.shows(known.signature()));
            let status = known.map_or(Status::Unconfirmed, |known| known.status);
            let mut finding = Finding { status, ..Finding::new(failure.clone()) };
            finding.record(&trial, failure);
            let summary = describe::finding(&finding, &self.gauge.lab.target);
            (finding, summary)
        });
        Ok(Probed { failure, features: features(&trial) })
    }

    pub fn save(&mut self, finding: &Finding, folder: &Path, time: Duration) -> Result<(), Error> {
        // Saving replaces the folder.
        if !Case::is_at(folder) && std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
        {
            return Err(Halt::CannotRun(format!("{} holds files, and is no case", folder.display())).into());
        }
        let deadline = self.gauge.lab.now().saturating_add(time);
        reduce::keep(&mut self.gauge.lab, finding.clone(), deadline, folder)
    }
}

/// A number for each pair of steps that ran out of order, each site that was reached and each pause
/// that was made. Counts go by their order of magnitude, as a fuzzer's do.
fn features(trial: &Trial) -> Vec<u64> {
    fn number(feature: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        feature.hash(&mut hasher);
        hasher.finish()
    }
    let order = &trial.request.plan.order;
    let pairs = inversions(&order.steps[..order.steps.len().min(MAX_ORDERED)]);
    let fired = trial.failure().map_or(&trial.outcome.fired, |failure| &failure.fired);
    let pauses =
        fired.iter().map(|delay| number(("pause", &delay.site, delay.visit.and_then(u32::checked_ilog2))));
    let sites =
        trial.outcome.sites.iter().map(|(site, seen)| number(("site", site, seen.visits.checked_ilog2())));
    let flags = [("global", &order.global), ("lazy", &order.lazy)];
    let flags =
        flags.into_iter().flat_map(|(flag, steps)| steps.iter().map(move |step| number((flag, step))));
    pairs.into_iter().map(number).chain(flags).chain(sites).chain(pauses).collect()
}

//! Looks for a case's failure in ever wider circles: the saved plan, plans near it, and a hunt.

use super::{Examination, Stage, StageKind};
use crate::exec::Request;
use crate::plan::site::Point;
use crate::plan::{Plan, Rng, Space};
use crate::search::Halt;
use crate::search::hunt::{Hunt, Limits};
use crate::session::describe;
use crate::stats::{Interval, Stopping, Tally, chance_to_miss, trials_to_see};
use crate::store::case::Expect;
use rand::RngExt;
use std::ops::ControlFlow;
use std::time::Duration;

/// For a plan whose rate was never measured.
const UNMEASURED_TRIALS: u64 = 20;
const NEARBY_TRIALS: u64 = 40;
/// For a plan whose sites have to be found again.
const RECAST_TRIALS: u64 = 400;

impl Examination<'_> {
    /// What was found and where, if anything was.
    pub(super) fn seek(&mut self) -> Result<Option<String>, Halt> {
        self.replay()?;
        let is_stale = self.found().is_none() && (self.has_lost_sites() || !self.is_same_build());
        if self.found().is_none() && *self.plan() != Plan::default() {
            self.nearby(is_stale)?;
        }
        // Nor is a known bug called gone without a hunt.
        if self.found().is_none() && (is_stale || self.checked.expect == Expect::Fail) {
            self.hunt()?;
        }
        let Some(finding) = self.found() else { return Ok(None) };
        let (headline, space) = (describe::headline(&finding.example), &self.gauge.lab.space);
        let is_new =
            self.current.case.file.failure.as_ref().is_some_and(|saved| !saved.matches(finding.signature()));
        if let Some(plan) =
            finding.witnesses.first().map(|witness| &witness.plan).filter(|plan| *plan != self.plan())
        {
            self.checked.conditions = plan.conditions(space);
        }
        Ok(Some(if is_new { format!("{headline}, which differs from the saved failure") } else { headline }))
    }

    fn replay(&mut self) -> Result<(), Halt> {
        let (plan, measured) = (self.plan(), self.current.case.file.measured.as_ref());
        let lowest = measured
            .map(|measured| Tally {
                trials: measured.trials,
                failures: measured.failures.min(measured.trials),
            })
            .map(|tally| Interval::new(tally, Stopping::Fixed).low)
            .filter(|&low| low > 0.0);
        let needed = lowest.map_or(UNMEASURED_TRIALS.min(self.iters), |low| trials_to_see(low, self.miss));
        let tally = self.stage(StageKind::Replay, needed, self.deadline(), |_, _| plan.clone())?;
        if let Some(low) = lowest.filter(|_| tally.trials < needed && self.found().is_none()) {
            self.checked.notes.push(format!(
                "time ran out after {} of {needed} replays, which miss the saved failure with a chance of up to {:.1}%",
                tally.trials,
                (chance_to_miss(low, tally.trials) * 1e3).ceil() / 10.0
            ));
        }
        Ok(())
    }

    fn nearby(&mut self, is_stale: bool) -> Result<(), Halt> {
        let plan = self.plan();
        let must_recast = is_stale && plan.is_tied_to_build();
        if self.has_lost_sites() {
            self.checked.notes.push("the saved pauses are at calls that the program no longer makes".into());
        }
        if !must_recast && self.gauge.lab.space.factors().next().is_none() {
            return Ok(());
        }
        self.gauge.survey()?;
        let most = if must_recast { RECAST_TRIALS } else { NEARBY_TRIALS }.min(self.iters);
        let deadline = self.gauge.lab.now().saturating_add(self.time / 2);
        let near = |space: &Space, rng: &mut Rng| {
            let start = if must_recast { plan.recast(space, rng) } else { plan.clone() };
            let nudged = (!must_recast || rng.random_bool(0.3)).then(|| start.nudged(space, rng));
            nudged.filter(|nudged| space.allows(nudged)).unwrap_or(start)
        };
        self.stage(StageKind::Nearby, most, deadline, near).map(drop)
    }

    fn hunt(&mut self) -> Result<(), Halt> {
        // A known bug may show only after other failures have.
        let max_failures = if self.checked.expect == Expect::Fail && self.current.case.file.failure.is_some()
        {
            20
        } else {
            1
        };
        let limits = Limits {
            iters: Some(self.iters),
            time: Some(self.time),
            max_failures: Some(max_failures),
            ..Limits::default()
        };
        let mut hunt = Hunt::new(&self.gauge.lab, limits);
        hunt.run(&mut self.gauge.lab)?;
        hunt.findings.retain(|finding| finding.is_live());
        let failures = hunt.findings.iter().map(|finding| finding.count).sum();
        self.checked
            .stages
            .push(Stage { stage: StageKind::Hunt, tally: Tally { trials: hunt.trials, failures } });
        let known = &mut self.gauge.findings;
        hunt.findings.retain(|new| known.iter().all(|known| known.signature() != new.signature()));
        known.append(&mut hunt.findings);
        Ok(())
    }

    /// Runs until the failure shows.
    fn stage(
        &mut self,
        stage: StageKind,
        most: u64,
        deadline: Duration,
        make: impl Fn(&Space, &mut Rng) -> Plan,
    ) -> Result<Tally, Halt> {
        let (is_sought, mut tally) = (self.is_sought(), Tally::default());
        self.gauge.run(
            most,
            deadline,
            |space, rng| Request::start(make(space, rng)),
            |trial| {
                tally.add(trial.failure().is_some());
                let is_found = trial.failure().is_some_and(|failure| is_sought(&failure.signature));
                if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        self.checked.stages.push(Stage { stage, tally });
        Ok(tally)
    }

    /// Whether the plan pauses at a call that no trial has made.
    fn has_lost_sites(&self) -> bool {
        let sites = self.plan().timing.delays.iter().map(|delay| &delay.site);
        let mut calls = sites
            .filter(|site| site.is_in_code() && matches!(site.point, Point::Before(_) | Point::After(_)));
        calls.any(|site| !self.gauge.lab.space.sites.contains_key(site))
    }
}

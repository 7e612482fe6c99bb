//! The hunt: thousands of varied trials, and the books on what they showed.

mod lanes;

use super::{Artefact, Finding, Halt, Lab, Purpose, Status, Trial, settle};
use crate::exec::Mode;
use crate::plan::Factor;
use crate::stats::{Ledger, Stopping, Tally};
use crate::triage::{Signature, Verdict};
use lanes::Lanes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// More kinds of failure than this are the noise of one bug, and are counted with the last.
const MAX_FINDINGS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub iters: Option<u64>,
    pub time: Option<Duration>,
    pub max_failures: Option<u64>,
    /// Fresh starts only.
    pub cold: bool,
}

impl Limits {
    /// With neither a count nor a time, a hunt ends after 1,000 trials or a minute.
    pub fn bounded(self) -> Self {
        match (self.iters, self.time) {
            (None, None) => Self { iters: Some(1000), time: Some(Duration::from_secs(60)), ..self },
            _ => self,
        }
    }
}

/// What is known so far. It is whole at every moment, so that it can be reported after Ctrl-C.
pub struct Hunt {
    limits: Limits,
    lanes: Lanes,
    pub trials: u64,
    pub starts: u64,
    as_written: Ledger,
    was_cut_off: bool,
    /// Trials that are running, and may count.
    pending: u64,
    /// How often each step ran, and then shutdown.
    pub step_runs: Vec<u64>,
    /// Starts whose factors were drawn independently: all, and by factor.
    random: u64,
    random_with: BTreeMap<Factor, u64>,
    pub findings: Vec<Finding>,
    pub elapsed: Duration,
}

/// A factor's effect on one finding, among the starts whose factors were drawn independently.
pub struct Effect {
    pub factor: Factor,
    pub on: Tally,
    pub off: Tally,
}

impl Effect {
    /// Wrong with a chance of under 1% for a finding, over all factors.
    pub fn raises(&self) -> bool {
        self.on.chance_of_lead_over(self.off) < 0.01 / Factor::ALL.len() as f64
    }
}

impl Hunt {
    pub fn new(lab: &Lab, limits: Limits) -> Self {
        Self {
            lanes: Lanes::new(lab, limits),
            limits,
            trials: 0,
            starts: 0,
            as_written: Ledger::default(),
            was_cut_off: false,
            pending: 0,
            step_runs: vec![0; lab.target.steps.len() + 1],
            random: 0,
            random_with: BTreeMap::new(),
            findings: Vec::new(),
            elapsed: Duration::ZERO,
        }
    }

    /// Counts a trial of an earlier sitting. Its findings are settled anew.
    pub fn recall(&mut self, trial: &Trial, lab: &mut Lab) {
        lab.learn_pace(trial);
        self.lanes.recall(trial);
        self.count(trial, false);
    }

    /// Ends an earlier sitting, whose running trials were lost.
    pub fn cut_off(&mut self, took: Duration) {
        self.as_written.cut_off();
        self.was_cut_off = true;
        self.elapsed += took;
    }

    pub fn run(&mut self, lab: &mut Lab) -> Result<(), Halt> {
        let began = lab.now();
        let left = self.limits.time.map(|time| time.saturating_sub(self.elapsed));
        let result = self.explore(lab, left.map_or(Duration::MAX, |left| began.saturating_add(left)));
        self.elapsed += lab.now() - began;
        result?;
        if self.trials == 0 {
            return Err(Halt::CannotRun(
                "no trial ended in time; allow more with --time, or say with --timeout when a trial counts as hung".into(),
            ));
        }
        lab.retire()?;
        let unsettled =
            (0..self.findings.len()).filter(|&at| self.findings[at].status == Status::Unconfirmed);
        let unsettled: Vec<_> = unsettled.collect();
        let time = settle::LAST_LOOK / unsettled.len().max(1) as u32;
        // From the back, since settling one can remove it.
        unsettled.into_iter().rev().try_for_each(|at| self.settle(lab, at, time))?;
        // What never showed alone may have been judged before copies were known to collide.
        for finding in self.findings.iter_mut().filter(|it| lab.serial && it.status == Status::Unconfirmed) {
            finding.status = Status::Dismissed(Artefact::Overlap);
        }
        Ok(())
    }

    fn explore(&mut self, lab: &mut Lab, deadline: Duration) -> Result<(), Halt> {
        while lab.now() < deadline && !self.has_enough_failures() {
            while let Some(job) = lab.idle_job().filter(|_| self.room() > 0) {
                let (purpose, request) = self.lanes.choose(job, lab, &self.findings, self.room());
                self.pending += u64::from(purpose.is_hunt());
                lab.launch(job, purpose, request)?;
            }
            let Some(trial) = self.next(lab, deadline)? else { break };
            self.record(trial, lab);
            if self.findings.iter().any(is_due) {
                self.drain(lab, deadline)?;
                while let Some(at) = self.findings.iter().position(is_due).filter(|_| lab.now() < deadline) {
                    self.settle(lab, at, settle::FIRST_LOOK)?;
                }
            }
            lab.observer.standing(self.trials, self.confirmed_failures());
        }
        self.drain(lab, deadline)
    }

    /// Until some trial has ended there is no timeout, so only the user can tell slow from hung.
    fn next(&self, lab: &mut Lab, deadline: Duration) -> Result<Option<Trial>, Halt> {
        const PATIENCE: Duration = Duration::from_secs(30);
        const LONGEST: Duration = Duration::from_secs(30 * 60);
        if lab.timeouts.limit().is_some() {
            return lab.next(deadline);
        }
        let trial = lab.next(deadline.min(lab.now() + PATIENCE))?;
        if trial.is_some() || !lab.is_busy() || lab.now() >= deadline {
            return Ok(trial);
        }
        lab.observer.note("no trial has ended yet; if the target hangs, say when with --timeout");
        let trial = lab.next(if deadline == Duration::MAX { lab.now() + LONGEST } else { deadline })?;
        if trial.is_none() {
            lab.cancel();
        }
        Ok(trial)
    }

    fn room(&self) -> u64 {
        self.limits.iters.map_or(u64::MAX, |iters| iters.saturating_sub(self.trials + self.pending))
    }

    fn confirmed_failures(&self) -> u64 {
        let confirmed = self.findings.iter().filter(|finding| finding.status == Status::Confirmed);
        confirmed.map(|finding| finding.count).sum()
    }

    fn has_enough_failures(&self) -> bool {
        self.limits.max_failures.is_some_and(|most| self.confirmed_failures() >= most)
    }

    /// Lets the running trials end. At the deadline only those that look hung are waited for.
    fn drain(&mut self, lab: &mut Lab, deadline: Duration) -> Result<(), Halt> {
        loop {
            let slow = lab
                .timeouts
                .slowest
                .map_or(Duration::MAX, |slowest| slowest * 3 + Duration::from_millis(100));
            let looks_hung = lab.launch_times().any(|since| lab.now() - since > slow);
            if lab.now() >= deadline && !looks_hung {
                lab.cancel();
            }
            match lab.next(if lab.now() < deadline { deadline } else { Duration::MAX })? {
                Some(trial) => self.record(trial, lab),
                None if lab.is_busy() => {}
                None => return Ok(()),
            }
        }
    }

    fn settle(&mut self, lab: &mut Lab, at: usize, time: Duration) -> Result<(), Halt> {
        let company = self.lanes.retire(lab)?;
        let finding = &mut self.findings[at];
        let has_passed = self.as_written.tally().passes() > 0;
        settle::settle(lab, finding, &settle::Context { company: &company, has_passed, time })?;
        finding.settle_at = if finding.status == Status::Confirmed { u64::MAX } else { finding.count * 3 };
        match finding.status {
            Status::Dismissed(Artefact::Fork) => {
                finding
                    .witnesses
                    .iter()
                    .filter_map(|witness| witness.depth)
                    .for_each(|depth| self.lanes.forbid(depth));
            }
            Status::Dismissed(Artefact::Overlap | Artefact::Instrument) => {
                self.as_written = Ledger::default();
                self.lanes.restart_as_written();
                self.findings.iter_mut().for_each(|finding| finding.as_written = 0);
            }
            Status::Confirmed => {
                lab.observer.note(&format!("found {} after {} trials", finding.id(), self.trials))
            }
            _ => {}
        }
        self.join_blind(at);
        Ok(())
    }

    /// Settling may have given a stack to a finding that had none, and so shown it to be a known one.
    fn join_blind(&mut self, at: usize) {
        let is_twin =
            |other: usize| other != at && self.findings[other].signature() == self.findings[at].signature();
        if let Some(twin) = (0..self.findings.len()).find(|&other| is_twin(other)) {
            let blind = self.findings.remove(at);
            let twin = &mut self.findings[twin - usize::from(twin > at)];
            twin.count += blind.count;
            twin.as_written += blind.as_written;
        }
    }

    fn record(&mut self, trial: Trial, lab: &Lab) {
        self.lanes.on_end(&trial);
        if trial.purpose.is_hunt() {
            self.pending -= 1;
            self.count(&trial, lab.jobs() == 1 && !self.lanes.may_fork(lab));
        }
    }

    fn count(&mut self, trial: &Trial, is_alone: bool) {
        if trial.purpose == Purpose::AsWritten {
            self.as_written.end(trial.turn, trial.failed());
        }
        self.count_steps(trial);
        if trial.failed().is_none() {
            return;
        }
        self.trials += 1;
        self.starts += u64::from(trial.purpose != Purpose::Fork);
        if trial.purpose == Purpose::Random {
            self.random += 1;
            trial
                .request
                .plan
                .factors()
                .into_iter()
                .for_each(|factor| *self.random_with.entry(factor).or_default() += 1);
        }
        let Some(failure) = trial.failure() else { return };
        let at = self.find(&failure.signature).unwrap_or_else(|| {
            self.findings.push(Finding::new(failure.clone()));
            self.findings.len() - 1
        });
        let finding = &mut self.findings[at];
        let is_fork = trial.purpose == Purpose::Fork;
        match finding.status {
            Status::Dismissed(Artefact::Fork) if is_fork => {
                trial.request.mode.inherited().into_iter().for_each(|depth| self.lanes.forbid(depth))
            }
            Status::Dismissed(Artefact::Dependency) if trial.request.plan.order.is_reordered() => {
                finding.witnesses.clear()
            }
            // What was blamed is gone, and the failure is not.
            Status::Dismissed(_) => *finding = Finding::new(failure.clone()),
            // Such a parent may fail every fork, which would teach nothing more.
            Status::Unconfirmed if is_fork => self.lanes.drop_parent(trial),
            _ => {}
        }
        finding.record(trial, failure);
        finding.seen_alone |= is_alone;
    }

    fn find(&self, signature: &Signature) -> Option<usize> {
        let candidates =
            self.findings.iter().enumerate().filter(|(_, finding)| finding.signature().matches(signature));
        let best = candidates
            .max_by_key(|(_, finding)| (finding.signature() == signature, finding.is_live(), finding.count));
        let overflow = || {
            self.findings.iter().rposition(Finding::is_live).filter(|_| self.findings.len() >= MAX_FINDINGS)
        };
        best.map(|(at, _)| at).or_else(overflow)
    }

    fn count_steps(&mut self, trial: &Trial) {
        let shutdown = self.step_runs.len() - 1;
        let mut steps = trial.request.plan.sequence(shutdown);
        if !matches!(trial.request.mode, Mode::Fork { shutdown: false, .. }) {
            steps.push(shutdown);
        }
        let begun = match (&trial.verdict, trial.request.mode) {
            (Verdict::Paused, Mode::Snapshot { depth, .. }) => depth,
            (Verdict::Void(_) | Verdict::Paused, _) => 0,
            (Verdict::Pass, _) => trial.outcome.begun.unwrap_or(steps.len()),
            (Verdict::Fail(failure), _) => {
                steps.iter().position(|&step| Some(step) == failure.step).map_or(0, |at| at + 1)
            }
        };
        let inherited = trial.request.mode.inherited().unwrap_or(0);
        steps.iter().take(begun).skip(inherited).for_each(|&step| self.step_runs[step] += 1);
    }

    pub fn as_written(&self) -> Tally {
        self.as_written.tally()
    }

    pub fn stopping(&self) -> Stopping {
        if self.limits.iters == Some(self.trials) && !self.was_cut_off {
            Stopping::Fixed
        } else {
            Stopping::Adaptive
        }
    }

    pub fn effects(&self, finding: &Finding) -> Vec<Effect> {
        let effect = |(&factor, &trials): (&Factor, &u64)| {
            let on = Tally { trials, failures: finding.random_with.get(&factor).copied().unwrap_or(0) };
            Effect {
                factor,
                on,
                off: Tally { trials: self.random - trials, failures: finding.random - on.failures },
            }
        };
        self.random_with.iter().map(effect).collect()
    }
}

fn is_due(finding: &Finding) -> bool {
    finding.count >= finding.settle_at
        && matches!(finding.status, Status::Unconfirmed | Status::Dismissed(Artefact::Dependency))
}

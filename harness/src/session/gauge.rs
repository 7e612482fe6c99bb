//! Runs fresh starts for a verdict or a rate, and counts only failures that are the target's own.

use super::{Error, Options};
use crate::exec::{Probe, Request, emulator};
use crate::plan::site::Role;
use crate::plan::{Choices, Factor, Plan, Rng, Space};
use crate::search::{Batch, Finding, Halt, Lab, Observer, Purpose, Status, Trial, settle};
use crate::store::case::Case;
use crate::target::Target;
use crate::triage::Signature;
use std::ops::ControlFlow;
use std::time::Duration;

/// Nobody watches these commands, so even the run that shows how long the target takes has a limit.
const FIRST_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_DISMISSALS: u32 = 200;

pub struct Gauge<'a> {
    pub lab: Lab<'a>,
    /// The failures that were counted.
    pub findings: Vec<Finding>,
    /// Known to be the target's own, and so not settled again.
    pub trusted: Vec<Signature>,
    /// The variables that the target is run with when it is looked at.
    base: Plan,
    has_passed: bool,
    dismissals: u32,
}

impl<'a> Gauge<'a> {
    /// Runs the target once, to learn its pace and its call sites.
    pub fn new(
        target: &Target,
        plan: &Plan,
        options: &Options,
        observer: &'a dyn Observer,
    ) -> Result<Self, Error> {
        let base = Plan { env: plan.env.clone(), ..Plan::default() };
        let mut lab = options.lab(target, observer)?;
        lab.timeouts.fixed = options.timeout.or(Some(FIRST_TIMEOUT));
        let scout = Request { probe: Probe::Sites, ..Request::start(base.clone()) };
        let has_passed = lab.run_on(0, Purpose::Settle, scout)?.failed() == Some(false);
        if lab.timeouts.slowest.is_some() {
            lab.timeouts.fixed = options.timeout;
        }
        Ok(Self { lab, findings: Vec::new(), trusted: Vec::new(), base, has_passed, dismissals: 0 })
    }

    pub fn for_case(case: &Case, options: &Options, observer: &'a dyn Observer) -> Result<Self, Error> {
        let file = &case.file;
        let choices = Choices {
            vary: file.vary.clone().unwrap_or_else(|| options.choices.vary.clone()),
            env: file.plan.env.iter().map(|(name, value)| (name.clone(), vec![value.clone()])).collect(),
            cpus: emulator::models(&case.target, file.plan.cpu.as_slice())
                .map_err(|error| Halt::CannotRun(error.to_string()))?,
        };
        let options = Options { timeout: options.timeout.or(case.timeout()), choices, ..options.clone() };
        let mut gauge = Self::new(&case.target, &file.plan, &options, observer)?;
        gauge.lab.serial = file.serial;
        gauge.trusted.extend(file.failure.clone());
        gauge.require(&file.plan)?;
        Ok(gauge)
    }

    /// A plan that the machine cannot carry out would pass, and prove nothing.
    fn require(&self, plan: &Plan) -> Result<(), Halt> {
        let Lab { space, target, .. } = &self.lab;
        let is_refused = !space.can_trace && target.obstacle.is_none();
        let lacking = match plan.alloc.allocator.filter(|allocator| !space.allocators.contains(allocator)) {
            Some(allocator) => format!("{}, which is not installed", allocator.library()),
            None if is_refused && plan.timing.needs_tracer() => "ptrace, which is refused here".into(),
            None => return Ok(()),
        };
        Err(Halt::CannotRun(format!("its plan needs {lacking}")))
    }

    /// Learns the instructions at which threads meet.
    pub fn survey(&mut self) -> Result<(), Halt> {
        let space = &self.lab.space;
        if !space.concurrent || !space.can_trace || !space.vary.contains(&Factor::Timing) {
            return Ok(());
        }
        let onset = space.has_agent().then(|| space.after_imports(&self.base.sequence(space.steps.len())));
        [Role::Spawned, Role::Main].into_iter().try_for_each(|lead| {
            let probe = Probe::Survey { after_micros: 0, lead };
            let request = Request { probe, ..Request::start(Plan { onset, ..self.base.clone() }) };
            self.lab.run_on(0, Purpose::Errand, request).map(drop)
        })
    }

    /// Hands `take` up to `most` trials in launch order, and at least one whatever the deadline.
    pub fn run(
        &mut self,
        most: u64,
        deadline: Duration,
        mut make: impl FnMut(&Space, &mut Rng) -> Request,
        mut take: impl FnMut(&Trial) -> ControlFlow<()>,
    ) -> Result<(), Halt> {
        let (mut taken, mut is_over) = (0, false);
        while !is_over && taken < most && (taken == 0 || self.lab.now() < deadline) {
            let Self { lab, findings, trusted, has_passed, .. } = self;
            let batch =
                Batch { purpose: Purpose::Measure, jobs: lab.jobs(), least: 1, most: most - taken, deadline };
            let (mut stranger, before) = (None, taken);
            lab.series(
                batch,
                |_, space, rng| make(space, rng),
                |_, trial| {
                    *has_passed |= trial.failure().is_none();
                    if !record_known(findings, trusted, &trial) {
                        stranger = Some(trial);
                        return ControlFlow::Break(());
                    }
                    taken += 1;
                    is_over = take(&trial).is_break();
                    if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            )?;
            if let Some(trial) = stranger
                && self.settle(&trial)?
            {
                taken += 1;
                is_over = take(&trial).is_break();
            }
            self.dismissals = if taken == before { self.dismissals + 1 } else { 0 };
            if self.dismissals > MAX_DISMISSALS {
                return Err(Halt::CannotRun("no trial under this plan gives a result that counts".into()));
            }
        }
        Ok(())
    }

    /// Nothing if the trial proves nothing about the target.
    pub fn once(&mut self, request: Request) -> Result<Option<Trial>, Halt> {
        let trial = self.lab.run_on(0, Purpose::Measure, request)?;
        self.has_passed |= trial.failed() == Some(false);
        let counts = record_known(&mut self.findings, &self.trusted, &trial) || self.settle(&trial)?;
        Ok(Some(trial).filter(|trial| counts && trial.failed().is_some()))
    }

    /// Whether a new kind of failure is the target's own.
    fn settle(&mut self, trial: &Trial) -> Result<bool, Halt> {
        let Some(failure) = trial.failure() else { return Ok(true) };
        let mut finding = Finding::new(failure.clone());
        finding.record(trial, failure);
        for time in [settle::FIRST_LOOK, settle::LAST_LOOK] {
            if finding.status == Status::Unconfirmed {
                let context = settle::Context { company: &[], has_passed: self.has_passed, time };
                settle::settle(&mut self.lab, &mut finding, &context)?;
            }
        }
        if !finding.is_live() {
            return Ok(false);
        }
        if let Some(halt) = settle::cannot_run(failure, &self.lab.target).filter(|_| !self.has_passed) {
            return Err(halt);
        }
        self.findings.push(finding);
        Ok(true)
    }
}

/// False for a failure that has yet to be settled.
fn record_known(findings: &mut Vec<Finding>, trusted: &[Signature], trial: &Trial) -> bool {
    let Some(failure) = trial.failure() else { return true };
    let mut at = findings.iter().position(|finding| trial.shows(finding.signature()));
    // A time limit from another machine may be too short here.
    if at.is_none() && !failure.is_timeout() && trusted.iter().any(|signature| trial.shows(signature)) {
        at = Some(findings.len());
        findings.push(Finding::confirmed(failure.clone()));
    }
    at.map(|at| findings[at].record(trial, failure)).is_some()
}

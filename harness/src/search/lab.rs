//! Runs trials for the rest of the search: it keeps the jobs busy, applies timeouts, has outcomes
//! judged, and learns about the target from each.

use super::timeouts::Timeouts;
use super::{Halt, Observer, Purpose};
use crate::exec::{End, Executor, Mode, Outcome, Request, Stop, Use, Void};
use crate::plan::{Factor, Plan, Rng, Space};
use crate::stats::Tally;
use crate::target::Target;
use crate::triage::{Failure, Signature, Triage, Verdict};
use rand::SeedableRng;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

/// How often the wait for an outcome looks at the clock and at interruption.
const SLICE: Duration = Duration::from_millis(100);
/// An emulated CPU is up to this many times slower.
const EMULATION_COST: u32 = 20;

pub struct Trial {
    pub job: usize,
    pub purpose: Purpose,
    pub request: Request,
    pub verdict: Verdict,
    /// What triage did not move into the verdict.
    pub outcome: Outcome,
}

impl Trial {
    pub fn failure(&self) -> Option<&Failure> {
        if let Verdict::Fail(failure) = &self.verdict { Some(failure) } else { None }
    }

    /// Nothing unless it passed or failed.
    pub fn failed(&self) -> Option<bool> {
        matches!(self.verdict, Verdict::Pass | Verdict::Fail(_)).then(|| self.failure().is_some())
    }

    pub fn shows(&self, signature: &Signature) -> bool {
        self.failure().is_some_and(|failure| failure.signature.matches(signature))
    }
}

struct Running {
    purpose: Purpose,
    request: Request,
    since: Duration,
    stopped: bool,
}

/// The bounds on a series of trials.
#[derive(Clone, Copy)]
pub struct Batch {
    pub purpose: Purpose,
    pub jobs: usize,
    /// This many run even after the deadline.
    pub least: u64,
    pub most: u64,
    pub deadline: Duration,
}

/// What a series of trials showed of one signature.
#[derive(Default)]
pub struct Sample {
    pub tally: Tally,
    /// The most telling of the failures that were counted.
    pub example: Option<Failure>,
    /// One of each other kind of failure.
    pub others: Vec<Failure>,
    pub other_failures: u64,
}

impl Sample {
    pub fn add(&mut self, trial: Trial, signature: &Signature) {
        self.tally.add(trial.shows(signature));
        let Verdict::Fail(failure) = trial.verdict else { return };
        if !failure.signature.matches(signature) {
            self.other_failures += 1;
            if self.others.len() < 16 && self.others.iter().all(|other| other.signature != failure.signature)
            {
                self.others.push(*failure);
            }
        } else if self.example.is_none() || !failure.signature.is_blind() {
            self.example = Some(*failure);
        }
    }
}

pub struct Lab<'a> {
    pub target: Target,
    pub space: Space,
    pub rng: Rng,
    pub observer: &'a dyn Observer,
    pub timeouts: Timeouts,
    /// Copies of the target get in each other's way, so only one process may be alive.
    pub serial: bool,
    /// What the search could not do, or had to give up, for the summary.
    pub notes: Vec<String>,
    /// How long recent fresh starts took.
    pub pace: Duration,
    /// The files that the target has been seen to load.
    pub libraries: BTreeSet<PathBuf>,
    executor: Box<dyn Executor + 'a>,
    triage: Triage,
    running: Vec<Option<Running>>,
    voids_in_a_row: u32,
}

impl<'a> Lab<'a> {
    pub fn new(
        target: Target,
        mut space: Space,
        executor: Box<dyn Executor + 'a>,
        seed: u64,
        observer: &'a dyn Observer,
    ) -> Self {
        let abilities = executor.abilities();
        space.allocators = abilities.allocators;
        let mut lab = Self {
            rng: Rng::seed_from_u64(seed),
            timeouts: Timeouts::default(),
            serial: false,
            notes: Vec::new(),
            pace: space.typical,
            libraries: BTreeSet::new(),
            triage: Triage::new(&target),
            running: (0..executor.jobs()).map(|_| None).collect(),
            voids_in_a_row: 0,
            target,
            space,
            observer,
            executor,
        };
        if let Some(obstacle) = lab.target.obstacle {
            let lost = if obstacle.allows_tracing() { "" } else { ", no tracing" };
            lab.note(format!(
                "the target {}: no forks, no watched heap, no delays at calls{lost}",
                obstacle.describe()
            ));
        }
        if !abilities.trace {
            lab.space.can_trace = false;
            lab.note("ptrace is refused here: no native stacks, and no pauses between instructions".into());
        }
        if !abilities.fix_layout && lab.space.vary.contains(&Factor::Layout) {
            lab.space.can_fix_layout = false;
            lab.note(
                "address randomization cannot be turned off here: layouts vary, but do not replay".into(),
            );
        }
        lab
    }

    /// A lab for a saved form of the same program, with what has been learned so far.
    pub fn for_saved(&mut self, target: Target, executor: Box<dyn Executor + 'a>) -> Self {
        Self {
            space: Space { steps: target.steps.clone(), ..self.space.clone() },
            rng: Rng::from_rng(&mut self.rng),
            notes: Vec::new(),
            libraries: BTreeSet::new(),
            triage: self.triage.for_saved(&target),
            running: (0..executor.jobs()).map(|_| None).collect(),
            target,
            executor,
            ..*self
        }
    }

    pub fn note(&mut self, text: String) {
        if !self.notes.contains(&text) {
            self.observer.note(&text);
            self.notes.push(text);
        }
    }

    pub fn now(&self) -> Duration {
        self.executor.now()
    }

    pub fn jobs(&self) -> usize {
        if self.serial { 1 } else { self.running.len() }
    }

    pub fn idle_job(&self) -> Option<usize> {
        self.running[..self.jobs()].iter().position(Option::is_none)
    }

    /// When each running trial was launched.
    pub fn launch_times(&self) -> impl Iterator<Item = Duration> {
        self.running.iter().flatten().map(|running| running.since)
    }

    pub fn is_busy(&self) -> bool {
        self.launch_times().next().is_some()
    }

    /// How many fresh starts fit before a deadline.
    pub fn affordable(&self, deadline: Duration) -> f64 {
        deadline.saturating_sub(self.now()).div_duration_f64(self.pace.max(Duration::from_micros(100)))
            * self.jobs() as f64
    }

    pub fn launch(&mut self, job: usize, purpose: Purpose, mut request: Request) -> Result<(), Halt> {
        let allow = |wanted: &mut Use, allowed: bool| *wanted = if allowed { *wanted } else { Use::Never };
        allow(&mut request.instruments.shim, self.space.can_preload);
        allow(&mut request.instruments.tracer, self.space.can_trace);
        allow(&mut request.instruments.agent, self.space.can_step);
        self.executor.submit(job, &request)?;
        self.running[job] = Some(Running { purpose, request, since: self.now(), stopped: false });
        Ok(())
    }

    /// The next trial to end. Nothing if none is running, or at `until`.
    pub fn next(&mut self, until: Duration) -> Result<Option<Trial>, Halt> {
        while self.is_busy() {
            if self.observer.is_interrupted() {
                return Err(Halt::Interrupted);
            }
            let ended = self.executor.wait(until.saturating_sub(self.now()).min(SLICE))?;
            let trial = ended.and_then(|(job, outcome)| Some((job, self.running[job].take()?, outcome)));
            self.expire_overdue();
            if let Some((job, running, outcome)) = trial {
                return self.conclude(job, running, outcome).map(Some);
            }
            if self.now() >= until {
                break;
            }
        }
        Ok(None)
    }

    fn expire_overdue(&mut self) {
        let (Some(limit), now) = (self.timeouts.limit(), self.now()) else { return };
        for (job, running) in self.running.iter_mut().enumerate() {
            let Some(running) =
                running.as_mut().filter(|running| !running.stopped && running.request.mode != Mode::Busy)
            else {
                continue;
            };
            // What a plan costs is no fault of the target's, so a second look gives it more room.
            let is_varied = running.request.plan != Plan::default();
            let room = if running.purpose == Purpose::Settle && is_varied { 3 } else { 1 };
            let room = if running.request.plan.cpu.is_some() { room * EMULATION_COST } else { room };
            let delays = Duration::from_micros(running.request.plan.timing.budget_micros().into());
            if now - running.since > limit.saturating_mul(room).saturating_add(3 * delays) {
                running.stopped = true;
                self.executor.stop(job, Stop::Expire);
            }
        }
    }

    fn conclude(&mut self, job: usize, running: Running, mut outcome: Outcome) -> Result<Trial, Halt> {
        const MAX_VOIDS: u32 = 50;
        let Running { purpose, request, .. } = running;
        let verdict = self.triage.judge(&request.plan, &mut outcome);
        self.space.learn_sites(&outcome.sites);
        self.space.concurrent |= outcome.concurrent;
        // Another allocator, and what it brings with it, is not the target's.
        if request.plan.alloc.allocator.is_none() {
            self.libraries.extend(outcome.libraries.drain(..).map(PathBuf::from));
        }
        if outcome.own_allocator && !std::mem::replace(&mut self.space.own_allocator, true) {
            self.note(
                "the target has its own allocator or an RTLD_DEEPBIND library: the heap is not watched"
                    .into(),
            );
        }
        if request.mode == Mode::Start && purpose != Purpose::Errand && !matches!(outcome.end, End::Void(_)) {
            self.learn_pace(purpose, &request.plan, &outcome);
        }
        match verdict {
            Verdict::Void(Void::Disturbed | Void::SupervisorLost) => self.voids_in_a_row += 1,
            Verdict::Pass | Verdict::Fail(_) => self.voids_in_a_row = 0,
            _ => {}
        }
        if self.voids_in_a_row > MAX_VOIDS {
            self.voids_in_a_row = 0;
            if outcome.end == End::Void(Void::SupervisorLost) || !std::mem::take(&mut self.space.can_trace) {
                return Err(Halt::CannotRun(
                    "no trial gives a result: the target keeps killing its parent process".into(),
                ));
            }
            self.note(
                "tracing keeps cutting the target's writes short: going on without native stacks".into(),
            );
        }
        let trial = Trial { job, purpose, request, verdict, outcome };
        if trial.failed().is_some() && purpose != Purpose::Errand {
            self.observer.trial(&trial)?;
        }
        Ok(trial)
    }

    fn learn_pace(&mut self, purpose: Purpose, plan: &Plan, outcome: &Outcome) {
        let is_first = self.timeouts.slowest.is_none();
        let blend =
            |mean: Duration| if is_first { outcome.elapsed } else { (mean * 7 + outcome.elapsed) / 8 };
        self.pace = blend(self.pace);
        if outcome.end != End::Timeout {
            let native = outcome.elapsed / if plan.cpu.is_some() { EMULATION_COST } else { 1 };
            self.timeouts.slowest = self.timeouts.slowest.max(Some(native));
        }
        if (purpose == Purpose::AsWritten || is_first) && outcome.end != End::Timeout {
            self.space.typical = blend(self.space.typical);
        }
    }

    /// Ends what is running and discards it. A quick trial may finish, and so clean up after itself.
    pub fn abandon(&mut self) -> Result<(), Halt> {
        const PATIENCE: Duration = Duration::from_millis(300);
        let until = self.now() + if self.pace < PATIENCE { PATIENCE } else { Duration::ZERO };
        let is_worth_waiting = |running: &Running| running.request.mode != Mode::Busy;
        while self.running.iter().flatten().any(is_worth_waiting) && self.next(until)?.is_some() {}
        self.cancel();
        while self.next(Duration::MAX)?.is_some() {}
        Ok(())
    }

    pub fn cancel(&mut self) {
        for (job, running) in self.running.iter_mut().enumerate() {
            if running.as_mut().is_some_and(|running| !std::mem::replace(&mut running.stopped, true)) {
                self.executor.stop(job, Stop::Cancel);
            }
        }
    }

    /// Runs one request on a job. Other jobs must be idle, or [`Mode::Busy`].
    pub fn run_on(&mut self, job: usize, purpose: Purpose, request: Request) -> Result<Trial, Halt> {
        self.launch(job, purpose, request)?;
        self.next(Duration::MAX)?.ok_or(Halt::Interrupted)
    }

    /// Ends every snapshot.
    pub fn retire(&mut self) -> Result<(), Halt> {
        let request = Request { mode: Mode::Retire, ..Request::default() };
        (0..self.running.len())
            .try_for_each(|job| self.run_on(job, Purpose::Errand, request.clone()).map(drop))
    }

    /// Runs the requests that `make` gives, and hands `take` those that pass or fail, in launch order.
    pub fn series(
        &mut self,
        batch: Batch,
        mut make: impl FnMut(u64, &Space, &mut Rng) -> Request,
        mut take: impl FnMut(u64, Trial) -> ControlFlow<()>,
    ) -> Result<(), Halt> {
        let mut numbers = vec![0; self.running.len()];
        let mut ended = BTreeMap::new();
        let (mut launched, mut taken, mut voids) = (0, 0, 0);
        loop {
            while let Some(job) = self.idle_job().filter(|&job| job < batch.jobs) {
                let counted = launched - voids.min(batch.most);
                if counted >= batch.most || counted >= batch.least && self.now() >= batch.deadline {
                    break;
                }
                let request = make(launched, &self.space, &mut self.rng);
                self.launch(job, batch.purpose, request)?;
                numbers[job] = launched;
                launched += 1;
            }
            let Some(trial) = (taken < launched).then(|| self.next(Duration::MAX)).transpose()?.flatten()
            else {
                break;
            };
            voids += u64::from(trial.failed().is_none());
            ended.insert(numbers[trial.job], trial);
            while let Some(trial) = ended.remove(&taken) {
                taken += 1;
                if trial.failed().is_some() && take(taken - 1, trial).is_break() {
                    return self.abandon();
                }
            }
        }
        self.abandon()
    }

    /// Repeats one request until `is_enough`.
    pub fn sample(
        &mut self,
        batch: Batch,
        request: &Request,
        signature: &Signature,
        mut is_enough: impl FnMut(Tally) -> bool,
    ) -> Result<Sample, Halt> {
        let mut sample = Sample::default();
        self.series(
            batch,
            |_, _, _| request.clone(),
            |_, trial| {
                sample.add(trial, signature);
                if is_enough(sample.tally) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(sample)
    }

    /// Runs two requests in pairs, each pair in a random order, until `is_enough`.
    pub fn contrast(
        &mut self,
        batch: Batch,
        requests: [&Request; 2],
        signature: &Signature,
        mut is_enough: impl FnMut([Tally; 2]) -> bool,
    ) -> Result<[Sample; 2], Halt> {
        let seed: u64 = rand::RngExt::random(&mut self.rng);
        let side = |number: u64| ((crate::board::mix(seed ^ (number / 2)) ^ number) & 1) as usize;
        let mut samples = [Sample::default(), Sample::default()];
        self.series(
            batch,
            |number, _, _| requests[side(number)].clone(),
            |number, trial| {
                samples[side(number)].add(trial, signature);
                let is_over = number % 2 == 1 && is_enough([samples[0].tally, samples[1].tally]);
                if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )?;
        Ok(samples)
    }
}

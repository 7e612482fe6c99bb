//! Runs trials for the rest of the search: it keeps the jobs busy, applies timeouts, has outcomes
//! judged, and learns about the target from each.

use super::timeouts::Timeouts;
use super::{Halt, Observer, Purpose, Trial};
use crate::exec::{End, Executor, Mode, Outcome, Request, Stop, Use, Void};
use crate::plan::{Factor, Plan, Rng, Space};
use crate::stats::Turn;
use crate::target::Target;
use crate::triage::{Triage, Verdict};
use rand::SeedableRng;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

/// How often the wait for an outcome looks at the clock and at interruption.
const SLICE: Duration = Duration::from_millis(100);
/// An emulated CPU is up to this many times slower.
const EMULATION_COST: u32 = 20;

struct Running {
    number: u64,
    purpose: Purpose,
    request: Request,
    since: Duration,
    stopped: bool,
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
    launches: u64,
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
        (space.allocators, space.glibc) = (abilities.allocators, abilities.glibc);
        let mut lab = Self {
            rng: Rng::seed_from_u64(seed),
            timeouts: Timeouts::default(),
            serial: false,
            notes: Vec::new(),
            pace: space.typical,
            libraries: BTreeSet::new(),
            triage: Triage::default(),
            running: (0..executor.jobs()).map(|_| None).collect(),
            launches: 0,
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
            triage: self.triage.clone(),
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
        self.launches += 1;
        self.running[job] =
            Some(Running { number: self.launches, purpose, request, since: self.now(), stopped: false });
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
        let Running { number, purpose, request, .. } = running;
        let alike = self.running.iter().flatten().filter(|other| other.purpose == purpose);
        let turn =
            Turn { number, ended_below: alike.map(|other| other.number).min().unwrap_or(self.launches + 1) };
        let verdict = self.triage.judge(&self.target, &request.plan, &mut outcome);
        self.space.learn_sites(&outcome.sites);
        self.space.concurrent |= outcome.concurrent;
        // Another allocator, and what it brings with it, is not the target's.
        if request.plan.alloc.allocator.is_some() {
            outcome.libraries.clear();
        }
        self.libraries.extend(outcome.libraries.iter().map(PathBuf::from));
        if outcome.own_allocator && !std::mem::replace(&mut self.space.own_allocator, true) {
            self.note(
                "the target has its own allocator or an RTLD_DEEPBIND library: the heap is not watched"
                    .into(),
            );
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
                "tracing keeps cutting the target's calls short: going on without native stacks".into(),
            );
        }
        let trial = Trial { job, purpose, turn, request, verdict, outcome };
        self.learn_pace(&trial);
        if trial.failed().is_some() && purpose != Purpose::Errand {
            self.observer.trial(&trial)?;
        }
        Ok(trial)
    }

    pub(super) fn learn_pace(&mut self, trial: &Trial) {
        let Trial { purpose, request: Request { plan, mode, .. }, outcome, .. } = trial;
        if *mode != Mode::Start || *purpose == Purpose::Errand || matches!(outcome.end, End::Void(_)) {
            return;
        }
        let is_first = self.timeouts.slowest.is_none();
        let blend =
            |mean: Duration| if is_first { outcome.elapsed } else { (mean * 7 + outcome.elapsed) / 8 };
        self.pace = blend(self.pace);
        if outcome.end != End::Timeout {
            let native = outcome.elapsed / if plan.cpu.is_some() { EMULATION_COST } else { 1 };
            self.timeouts.slowest = self.timeouts.slowest.max(Some(native));
        }
        if (*purpose == Purpose::AsWritten || is_first) && outcome.end != End::Timeout {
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
}

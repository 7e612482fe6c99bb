//! Launches single trials, waits for them within their timeouts and the deadline, and learns from
//! each outcome.

use super::forks::Route;
use super::timeouts::{Allowance, EMULATION_COST};
use super::trial::{Purpose, Trial};
use super::{Engine, Halt, Lesson};
use crate::exec::{End, Import, Instruments, Mode, Outcome, Probe, Request, Stop, Use, Void};
use crate::stats::Turn;
use crate::triage::{Failure, Verdict};
use std::path::PathBuf;
use std::time::Duration;

/// How often the wait for an outcome looks at the clock and at interruption.
const SLICE: Duration = Duration::from_millis(100);
/// A trial that is no longer needed gets this long to end by itself, and so to clean up after itself.
const CLEAN_UP: Duration = Duration::from_millis(300);
/// This many void trials in a row are no longer chance: something voids every trial.
const MAX_VOIDS: u32 = 50;

pub(super) struct Running {
    number: u64,
    purpose: Purpose,
    request: Request,
    allowance: Allowance,
    since: Duration,
    stopped: bool,
    /// Its request is a fork, whose snapshot is still being made.
    awaits_snapshot: bool,
}

impl Engine<'_> {
    pub fn idle_job(&self) -> Option<usize> {
        self.running[..self.jobs()].iter().position(Option::is_none)
    }

    /// The request of each running trial, and how long it has run.
    pub fn running(&self) -> impl Iterator<Item = (&Request, Duration)> {
        self.running.iter().flatten().map(|running| (&running.request, self.now() - running.since))
    }

    pub fn is_busy(&self) -> bool {
        self.running.iter().any(Option::is_some)
    }

    pub fn launch(&mut self, job: usize, purpose: Purpose, request: Request) -> Result<(), Halt> {
        self.launch_with(job, purpose, request, Allowance::Usual, false)
    }

    pub(super) fn launch_with(
        &mut self,
        job: usize,
        purpose: Purpose,
        mut request: Request,
        allowance: Allowance,
        may_fork: bool,
    ) -> Result<(), Halt> {
        if request.mode != Mode::Retire {
            self.keep_deadline()?;
        }
        let (may_fork, variant) = (may_fork && self.may_fork(&request), self.variant_of(&request).clone());
        let forks = self.forks.as_mut().filter(|_| may_fork);
        let snapshot;
        (snapshot, request.mode) = match forks.map_or(Route::Start, |it| it.route(job, &variant, &request)) {
            Route::Start => (None, request.mode),
            Route::Fork(fork) => (None, fork),
            Route::Snapshot(snapshot, fork) => (Some(snapshot), fork),
        };
        self.submit(job, snapshot.as_deref().unwrap_or(&request))?;
        self.launches += 1;
        let (number, since, awaits_snapshot) = (self.launches, self.now(), snapshot.is_some());
        self.running[job] =
            Some(Running { number, purpose, request, allowance, since, stopped: false, awaits_snapshot });
        Ok(())
    }

    /// It leaves out the instruments that cannot be used. The trial keeps the request as it was asked for,
    /// which is how the ledger will be asked about it.
    fn submit(&mut self, job: usize, request: &Request) -> Result<(), Halt> {
        let allow = |wanted: Use, allowed: bool| if allowed { wanted } else { Use::Never };
        let Instruments { shim, tracer, agent, isolation } = request.instruments;
        let instruments = Instruments {
            shim: allow(shim, self.can.preload),
            tracer: allow(tracer, self.can.trace),
            agent: allow(agent, self.can.step),
            isolation: if isolation == Use::AsNeeded && self.is_isolated() { Use::Always } else { isolation },
        };
        let is_original = *self.variant_of(request) == self.original;
        let [broken, fatal] = [&self.known.tests.broken, &self.known.tests.fatal]
            .map(|tests| if is_original { tests.clone() } else { Vec::new() });
        Ok(self.executor.submit(job, &Request { instruments, broken, fatal, ..request.clone() })?)
    }

    /// Goes on from a snapshot to its fork, or to a fresh start if none can be made. Returns the outcome if
    /// it is the trial's own, as when the imports fail.
    fn go_on(&mut self, job: usize, mut outcome: Outcome) -> Result<Option<(Running, Outcome)>, Halt> {
        let Some(mut running) = self.running[job].take() else { return Ok(None) };
        let Some(forks) = &mut self.forks else { return Ok(Some((running, outcome))) };
        let (was_snapshot, is_made) =
            (std::mem::take(&mut running.awaits_snapshot), matches!(outcome.end, End::Paused { .. }));
        let is_unusable = matches!(outcome.end, End::Void(Void::Unforkable | Void::SnapshotLost));
        if is_unusable || was_snapshot && !is_made {
            forks.lose(job, &outcome);
        }
        if is_unusable {
            running.request.mode = Mode::Start;
        }
        if !is_unusable && !is_made {
            return Ok(Some((running, outcome)));
        } else if running.stopped {
            outcome.end = End::Void(Void::Cancelled);
            return Ok(Some((running, outcome)));
        }
        self.submit(job, &running.request)?;
        self.running[job] = Some(Running { since: self.now(), ..running });
        Ok(None)
    }

    /// The next trial to end, which is logged. Nothing if none is running, or at `until`.
    pub fn next(&mut self, until: Duration) -> Result<Option<Trial>, Halt> {
        let trial = self.next_unlogged(until)?;
        if let Some(trial) = &trial {
            if trial.purpose == Purpose::AsWritten && trial.failed().is_some() {
                self.ledger.record(trial);
            }
            self.log(trial)?;
        }
        Ok(trial)
    }

    pub(super) fn next_unlogged(&mut self, until: Duration) -> Result<Option<Trial>, Halt> {
        let trial = self.wait(until.min(self.deadline))?;
        if trial.is_none() && self.is_busy() {
            self.keep_deadline()?;
        }
        Ok(trial)
    }

    /// Past the deadline, ends what is running.
    fn keep_deadline(&mut self) -> Result<(), Halt> {
        if self.now() < self.deadline {
            return Ok(());
        }
        let overdue = self.timeouts.overdue_after();
        if self.running().any(|(request, ran)| request.mode == Mode::Start && ran > overdue) {
            self.note(
                "time ran out on a trial that was far behind the others, so a hang may have been missed",
            );
        }
        self.abandon()?;
        Err(Halt::OutOfTime)
    }

    fn wait(&mut self, until: Duration) -> Result<Option<Trial>, Halt> {
        while self.is_busy() {
            if self.observer.is_interrupted() {
                return Err(Halt::Interrupted);
            }
            let trial = match self.executor.wait(until.saturating_sub(self.now()).min(SLICE))? {
                Some((job, outcome)) => self.go_on(job, outcome)?.map(|ended| (job, ended)),
                None => None,
            };
            self.expire_overdue();
            if let Some((job, (running, outcome))) = trial {
                return self.conclude(job, running, outcome).map(Some);
            }
            if self.now() >= until {
                break;
            }
        }
        Ok(None)
    }

    pub fn log(&self, trial: &Trial) -> Result<(), Halt> {
        if trial.failed().is_some() && trial.purpose != Purpose::Setup {
            self.observer.trial(trial)?;
        }
        Ok(())
    }

    fn expire_overdue(&mut self) {
        let now = self.now();
        for (job, running) in self.running.iter_mut().enumerate() {
            let Some(running) = running.as_mut().filter(|it| !it.stopped && it.request.mode != Mode::Busy)
            else {
                continue;
            };
            let limit = self.timeouts.limit_for(&running.request.plan, running.allowance);
            if limit.is_some_and(|limit| now - running.since > limit) {
                running.stopped = true;
                self.executor.stop(job, Stop::Expire);
            }
        }
    }

    fn conclude(&mut self, job: usize, running: Running, mut outcome: Outcome) -> Result<Trial, Halt> {
        let Running { number, purpose, request, .. } = running;
        let alike = self.running.iter().flatten().filter(|other| other.purpose == purpose);
        let ended_below = alike.map(|other| other.number).min().unwrap_or(self.launches + 1);
        let variant = request.variant.as_ref().unwrap_or(&self.original);
        let verdict = self.triage.judge(&variant.target, &request.plan, &mut outcome);
        // Another allocator, and what it brings with it, is not the target's.
        if request.plan.alloc.allocator.is_some() {
            outcome.libraries.clear();
        }
        if !outcome.libraries.is_empty() {
            self.libraries.entry(variant.id).or_default().extend(outcome.libraries.iter().map(PathBuf::from));
        }
        let trial = Trial { job, purpose, turn: Turn { number, ended_below }, request, verdict, outcome };
        self.learn_from(&trial);
        self.note_unraisable(purpose);
        self.keep_stray(&trial);
        self.count_voids(&trial)?;
        Ok(trial)
    }

    /// Learns what any trial shows of the target. A resumed run also passes its logged trials here.
    pub fn learn_from(&mut self, trial: &Trial) {
        let Trial { purpose, request, outcome, .. } = trial;
        self.known.add_sites(&outcome.sites);
        self.known.concurrent |= outcome.concurrent;
        self.known.uses.extend(&outcome.uses);
        self.known.is_scouted |= request.probe == Probe::Sites && trial.failed().is_some();
        self.scouted.record(trial);
        self.remember_ending(trial);
        self.learn_of_tests(trial);
        if request.plan.timing.schedule.is_some() && outcome.end != End::Void(Void::Cancelled) {
            self.learn_of_schedules(outcome);
        }
        if outcome.own_allocator && std::mem::take(&mut self.can.replace_allocator) {
            self.note(
                "the target has its own allocator or an RTLD_DEEPBIND library: the heap is not watched",
            );
        }
        if request.mode != Mode::Start || *purpose == Purpose::Setup || matches!(outcome.end, End::Void(_)) {
            return;
        }
        // A moving average over about eight starts follows a program as shrinking makes it quicker.
        let is_first = self.timeouts.slowest.is_none();
        // A few tests say nothing of how long all of them may take.
        if is_first && !request.plan.cut.has_all_tests() {
            return;
        }
        let blend =
            |mean: Duration| if is_first { outcome.elapsed } else { (mean * 7 + outcome.elapsed) / 8 };
        self.pace = blend(self.pace);
        // If every trial spins, those in which that cannot be shown must still have a limit.
        if outcome.end != End::Timeout || is_first && !trial.failures().any(Failure::is_timeout) {
            let native = outcome.elapsed / if request.plan.cpu.is_some() { EMULATION_COST } else { 1 };
            self.timeouts.slowest = self.timeouts.slowest.max(Some(native));
            if *purpose == Purpose::AsWritten || is_first {
                self.known.typical = blend(self.known.typical);
            }
        }
    }

    fn learn_of_schedules(&mut self, outcome: &Outcome) {
        let known = &mut self.known.schedules;
        *if outcome.outran_scheduler { &mut known.outrun } else { &mut known.kept } += 1;
        outcome.course.iter().for_each(|course| known.leads.add(course));
        if known.is_hopeless() {
            self.note(
                "running one thread at a time slows the target down too much, so timing was varied by pauses",
            );
        }
    }

    /// An exception that Python prints and ignores is no failure, but the user should know. One that only
    /// a cut of the script raises says nothing of the user's.
    fn note_unraisable(&mut self, purpose: Purpose) {
        for raised in self.triage.take_unraisable().into_iter().filter(|_| purpose == Purpose::AsWritten) {
            let place =
                raised.frames.first().map(|frame| format!(" in {}", frame.function)).unwrap_or_default();
            self.note(format!("Python ignored {}{place}, which does not count as a failure", raised.name));
        }
    }

    fn count_voids(&mut self, trial: &Trial) -> Result<(), Halt> {
        match trial.verdict {
            Verdict::Void(Void::Disturbed | Void::SupervisorLost) => self.voids_in_a_row += 1,
            Verdict::Pass | Verdict::Fail(_) => self.voids_in_a_row = 0,
            _ => {}
        }
        if self.voids_in_a_row > MAX_VOIDS {
            self.voids_in_a_row = 0;
            if trial.outcome.end == End::Void(Void::SupervisorLost) || !self.can.trace {
                let why = "no trial gives a result: the target keeps killing its parent process";
                return Err(Halt::CannotRun(why.into()));
            }
            self.learn(Lesson::CannotTrace);
            self.note("tracing keeps cutting the target's calls short: going on without native stacks");
        }
        Ok(())
    }

    /// Ends what is running, and returns those trials uncounted. A quick one may finish first.
    pub fn abandon(&mut self) -> Result<Vec<Trial>, Halt> {
        let until = self.now() + if self.pace < CLEAN_UP { CLEAN_UP } else { Duration::ZERO };
        let mut ended = Vec::new();
        while self.running().any(|(request, _)| request.mode != Mode::Busy)
            && let Some(trial) = self.wait(until)?
        {
            ended.push(trial);
        }
        self.cancel(|_| true);
        while let Some(trial) = self.wait(Duration::MAX)? {
            ended.push(trial);
        }
        Ok(ended)
    }

    /// Tells the chosen trials to end. Their outcomes still arrive, and are void.
    pub fn cancel(&mut self, is_chosen: impl Fn(&Request) -> bool) {
        for (job, running) in self.running.iter_mut().enumerate() {
            if let Some(running) = running.as_mut().filter(|it| !it.stopped && is_chosen(&it.request)) {
                running.stopped = true;
                self.executor.stop(job, Stop::Cancel);
            }
        }
    }

    /// Runs one request on a job. The other jobs must be idle.
    pub fn run_on(&mut self, job: usize, purpose: Purpose, request: Request) -> Result<Trial, Halt> {
        self.launch(job, purpose, request)?;
        self.next(Duration::MAX)?.ok_or(Halt::Interrupted)
    }

    /// The modules that a request imports, in order. They are the same in every run, so one is enough.
    pub fn imports(&mut self, request: Request) -> Result<Vec<Import>, Halt> {
        if let Some(known) = self.ledger.imports(&request) {
            return Ok(known.into());
        }
        let probe = Request { probe: Probe::Imports, ..request.clone() };
        let imports = self.inspect("list the modules that it imports", probe)?.outcome.imports;
        self.ledger.record_imports(&request, imports.clone());
        Ok(imports)
    }

    /// Runs a request once for what its probe finds out.
    pub fn inspect(&mut self, why: &str, request: Request) -> Result<Trial, Halt> {
        let began = self.now();
        let trial = self.run_on(0, Purpose::Setup, request)?;
        tracing::info!("{why}: 1 run in {:.0?}", self.now() - began);
        Ok(trial)
    }

    /// Ends every snapshot, even after the deadline. No trial may be running.
    pub fn retire(&mut self) -> Result<(), Halt> {
        for job in 0..self.running.len() {
            self.launch(job, Purpose::Setup, Request { mode: Mode::Retire, ..Request::default() })?;
        }
        while self.wait(Duration::MAX)?.is_some() {}
        Ok(())
    }
}

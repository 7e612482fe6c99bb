//! An executor that runs no process, for tests and benchmarks.
//!
//! A trial's time varies at random around what its outcome states, so trials end out of order.
#![cfg_attr(not(test), allow(dead_code, reason = "benchmarks use a part"))]

use super::{Engine, Settings};
use crate::exec::inspect::Frame;
use crate::exec::{
    Abilities, Change, Crash, End, ExecError, Executor, Mode, Outcome, Request, Stop, Thread, Variant, Void,
};
use crate::plan::alloc::Allocator;
use crate::plan::{Choices, Factor, Rng};
use crate::target::{Program, Rules, Script, Step, StepKind, Target};
use rand::{RngExt, SeedableRng};
use std::sync::Arc;
use std::time::Duration;

/// How long a passing start takes on average.
pub const START: Duration = Duration::from_millis(10);

/// What a simulated target can see of a trial.
pub struct Scene<'a> {
    pub request: &'a Request,
    /// Whether another trial is running.
    pub has_company: bool,
    pub rng: &'a mut Rng,
}

pub fn pass() -> Outcome {
    Outcome { elapsed: START, ..Outcome::default() }
}

/// Ends ten times sooner than a pass.
pub fn crash(function: &str) -> Outcome {
    let frame = Frame { module: "libsim.so".into(), function: Some(function.into()), ..Frame::default() };
    let threads = vec![Thread { frames: vec![frame], ..Thread::default() }];
    let crash = Crash { signal: libc::SIGSEGV, address: Some(0), threads, ..Crash::default() };
    Outcome { end: End::Signal(libc::SIGSEGV), elapsed: START / 10, crashes: vec![crash], ..pass() }
}

pub fn crash_if(fails: bool) -> Outcome {
    if fails { crash("bug") } else { pass() }
}

struct Simulation<F> {
    behave: F,
    rng: Rng,
    now: Duration,
    /// Each with the time at which it ends.
    running: Vec<Option<(Duration, Outcome)>>,
}

impl<F: FnMut(Scene) -> Outcome> Executor for Simulation<F> {
    fn jobs(&self) -> usize {
        self.running.len()
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            trace: true,
            preload: true,
            tells_deadlocks: true,
            fix_layout: true,
            allocators: Allocator::ALL.into(),
            glibc: 36,
        }
    }

    fn admit(&mut self, _: &Arc<Variant>) -> Result<(), ExecError> {
        Ok(())
    }

    fn changes(&self, _: &Variant) -> Vec<Change> {
        Vec::new()
    }

    fn was_written_to(&self, _: &Variant) -> bool {
        false
    }

    fn isolate(&mut self, _: &Arc<Variant>) -> Result<(), ExecError> {
        Err(ExecError::Refused("a simulated target has no files".into()))
    }

    fn submit(&mut self, job: usize, request: &Request) -> Result<(), ExecError> {
        assert!(self.running[job].is_none(), "job {job} is busy");
        let has_company = self.running.iter().flatten().any(|(ends, _)| *ends != Duration::MAX);
        let bare = |end, elapsed| Outcome { end, elapsed, ..Outcome::default() };
        let mut behave = || (self.behave)(Scene { request, has_company, rng: &mut self.rng });
        let mut outcome = match request.mode {
            // The empty script on which settings are tried has none of the target's bugs.
            _ if request
                .variant
                .as_ref()
                .and_then(|it| it.target.as_script())
                .is_some_and(Script::is_inline) =>
            {
                pass()
            }
            Mode::Start | Mode::Debug => behave(),
            Mode::Fork { .. } => Outcome { elapsed: START / 10, ..behave() },
            Mode::Snapshot { .. } => bare(End::Paused { pid: 1 }, START),
            Mode::Retire => bare(End::Void(Void::Cancelled), Duration::ZERO),
            Mode::Busy => bare(End::Void(Void::Cancelled), Duration::MAX),
        };
        if request.mode != Mode::Busy {
            outcome.elapsed = outcome.elapsed.mul_f64(self.rng.random_range(0.5..1.5));
        }
        self.running[job] = Some((self.now.saturating_add(outcome.elapsed), outcome));
        Ok(())
    }

    fn stop(&mut self, job: usize, how: Stop) {
        if let Some((ends, outcome)) = &mut self.running[job] {
            let end = if how == Stop::Expire { End::Timeout } else { End::Void(Void::Cancelled) };
            let elapsed = outcome.elapsed.saturating_sub(ends.saturating_sub(self.now));
            (*ends, *outcome) = (self.now, Outcome { end, elapsed, ..Outcome::default() });
        }
    }

    fn wait(&mut self, patience: Duration) -> Result<Option<(usize, Outcome)>, ExecError> {
        let ends = self.running.iter().enumerate().filter_map(|(job, trial)| Some((trial.as_ref()?.0, job)));
        let first = ends.min().filter(|&(ends, _)| ends <= self.now + patience);
        self.now = first.map_or(self.now + patience, |(ends, _)| ends);
        Ok(first.and_then(|(_, job)| Some((job, self.running[job].take()?.1))))
    }

    fn now(&self) -> Duration {
        self.now
    }
}

/// Imports that may run in any order, and then one statement.
pub fn script(len: usize) -> Target {
    let step = |at: usize| match at + 1 < len {
        true => Step { source: format!("import m{at}"), kind: StepKind::Import, ..Step::default() },
        false => Step { source: "work()".into(), after: (0..at).collect(), ..Step::default() },
    };
    let (python, path) = ("/absent/python3".into(), "sim.py".into());
    let script = Script { python, path, ..Script::default() };
    Target {
        program: Program::Script(script),
        steps: (0..len).map(|at| Step { line: at as u32 + 1, ..step(at) }).collect(),
        folder: "/".into(),
        rules: Rules::default(),
        obstacle: None,
        replaces_new: false,
        notes: Vec::new(),
    }
}

pub fn engine<'a>(
    target: Target,
    vary: &[Factor],
    jobs: usize,
    seed: u64,
    behave: impl FnMut(Scene) -> Outcome + 'a,
) -> Engine<'a> {
    let simulation =
        Simulation { behave, rng: Rng::seed_from_u64(!seed), now: Duration::ZERO, running: vec![None; jobs] };
    let settings = Settings { choices: Choices::of(vary), seed, ..Settings::default() };
    Engine::new(Variant::new(target), Box::new(simulation), settings, &())
}

//! The engine alone runs trials, keeps the deadline, and records what the trials show.
//!
//! Hunting, confirming, minimizing and diagnosing are policies over it. It sees only the
//! [`Executor`] trait, so all of them are tested against simulated targets.

mod contrast;
mod dispatch;
mod forks;
mod isolation;
mod ledger;
mod observer;
mod phases;
pub mod scout;
mod series;
#[cfg(any(feature = "internal-benchmarks", test))]
pub mod simulation;
mod strays;
mod suite;
mod timeouts;
mod trial;

pub use contrast::Arm;
pub use ledger::{Ledger, Outcomes};
pub use observer::Observer;
pub use phases::{HuntClock, Phase, Phases};
pub use series::{Batch, Company, Policy};
pub use timeouts::{Allowance, Timeouts};
pub use trial::{Purpose, Trial};

use crate::exec::{ExecError, Executor, Request, Variant};
use crate::exec::{NEEDS_PRELOADING, NEEDS_TRACING};
use crate::plan::alloc::Allocator;
use crate::plan::site::Point;
use crate::plan::{Capabilities, Choices, Domain, Factor, Knowledge, Rng};
use crate::target::{Step, Target};
use crate::triage::{Signature, Triage};
use dispatch::Running;
use phases::Timesheet;
use rand::SeedableRng;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Why work ended early.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    /// The deadline has passed. [`Engine::within`] catches it where the deadline was set.
    #[error("the budget ran out before there was a result; allow more with --budget")]
    OutOfTime,
    #[error("{0}")]
    CannotRun(String),
    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error("cannot save the run: {0}")]
    Store(#[from] std::io::Error),
}

/// What an engine is set up with. The times are on the executor's clock.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub choices: Choices,
    pub seed: u64,
    /// Tells apart the random streams of a run that is resumed.
    pub stream: u64,
    pub timeouts: Timeouts,
    pub serial: bool,
    /// Whether an earlier run found that trials need isolation.
    pub isolated: bool,
    /// When the command began.
    pub began: Duration,
    pub deadline: Option<Duration>,
}

/// Something that a policy has found out, and that all later trials must respect.
#[derive(Debug)]
pub enum Lesson {
    /// Copies of the target get in each other's way, so only one may be alive.
    CopiesCollide,
    /// They do so through their files, so each gets its own view of those. Isolation must have been prepared.
    NeedsIsolation,
    /// Something that a trial left makes all later ones fail in this way, and they cannot be isolated from it.
    IsSpoiled(Signature),
    /// The interpreter refuses `PYTHONMALLOC=malloc`.
    CannotUseMalloc,
    /// The interpreter fails its own checks under `PYTHONMALLOC=debug`.
    CannotUseDebugHooks,
    /// Settings of this factor make even an empty script fail.
    UnfitFactor(Factor),
    CannotPreload,
    CannotTrace,
    CannotStep,
    CannotPauseLines,
    /// The target fails under these replacements for glibc's allocator alone.
    UnfitAllocators(Vec<Allocator>),
    /// The target really hangs, and is not only slow.
    Hangs,
    /// This test of a suite always fails, and perhaps takes its process with it.
    IsBroken {
        test: usize,
        is_fatal: bool,
    },
    /// These tests have made another one fail.
    Pollute(Vec<usize>),
}

pub struct Engine<'a> {
    executor: Box<dyn Executor + 'a>,
    observer: &'a dyn Observer,
    original: Arc<Variant>,
    /// The steps of each variant for which a dependency has been learned by running.
    steps: HashMap<u64, Vec<Step>>,
    choices: Choices,
    can: Capabilities,
    known: Knowledge,
    /// What is known of a whole suite, while `known` is of a few of its tests.
    unfocused: Option<Knowledge>,
    rng: Rng,
    triage: Triage,
    ledger: Ledger,
    timeouts: Timeouts,
    serial: bool,
    isolation: isolation::Isolation,
    strays: strays::Strays,
    /// How long recent fresh starts took.
    pace: Duration,
    deadline: Duration,
    timesheet: Timesheet,
    notes: Vec<String>,
    /// The files that each variant has been seen to load.
    libraries: HashMap<u64, BTreeSet<PathBuf>>,
    /// Trials as written that other stages made, until the hunt takes them. Nothing unless it wants them.
    plain_runs: Option<Vec<Trial>>,
    scouted: scout::Scouted,
    /// Nothing unless starts may be run as forks.
    forks: Option<forks::Forks>,
    running: Vec<Option<Running>>,
    launches: u64,
    voids_in_a_row: u32,
}

impl<'a> Engine<'a> {
    pub fn new(
        original: Arc<Variant>,
        executor: Box<dyn Executor + 'a>,
        settings: Settings,
        observer: &'a dyn Observer,
    ) -> Self {
        let (machine, known) = (executor.abilities(), Knowledge::default());
        let mut rng = Rng::seed_from_u64(settings.seed);
        rng.set_stream(settings.stream);
        let mut engine = Self {
            steps: HashMap::new(),
            choices: settings.choices,
            can: Capabilities {
                trace: machine.trace,
                preload: machine.preload,
                is_portable: !machine.trace,
                fix_layout: machine.fix_layout,
                allocators: machine.allocators,
                glibc: machine.glibc,
                ..Capabilities::default()
            },
            triage: Triage::default(),
            ledger: Ledger::new(original.id),
            timeouts: settings.timeouts,
            serial: settings.serial,
            isolation: isolation::Isolation::default(),
            strays: strays::Strays::default(),
            pace: known.typical,
            deadline: settings.deadline.unwrap_or(Duration::MAX),
            timesheet: Timesheet::new(settings.began),
            notes: Vec::new(),
            libraries: HashMap::new(),
            plain_runs: None,
            scouted: scout::Scouted::default(),
            forks: None,
            unfocused: None,
            running: (0..executor.jobs()).map(|_| None).collect(),
            launches: 0,
            voids_in_a_row: 0,
            original: original.clone(),
            executor,
            observer,
            known,
            rng,
        };
        original.target.notes.iter().for_each(|note| engine.note(note));
        engine.respect_obstacle(&original.target);
        if !machine.trace {
            engine.note(format!("ptrace is refused here, so the portable back end runs the trials. It does without {NEEDS_TRACING}"));
        } else if !machine.fix_layout && engine.domain().varies(Factor::Layout) {
            engine.note("address randomization cannot be turned off here: layouts vary, but do not replay");
        }
        if !machine.tells_deadlocks {
            engine.note("what a thread waits for cannot be seen here, so a deadlock shows only as a timeout");
        }
        if !machine.preload {
            engine.note(format!(
                "no library can be preloaded here, so trials also do without {NEEDS_PRELOADING}"
            ));
        }
        engine
    }

    /// Checks that a variant with another sandbox or another program can run here.
    pub fn admit(&mut self, variant: &Arc<Variant>) -> Result<(), ExecError> {
        self.executor.admit(variant)?;
        self.respect_obstacle(&variant.target);
        Ok(())
    }

    fn respect_obstacle(&mut self, target: &Target) {
        if let Some(obstacle) = target.obstacle {
            self.can.respect(obstacle);
            let (what, lost) =
                (obstacle.describe(), if obstacle.allows_tracing() { "" } else { ", no tracing" });
            self.note(format!("the target {what}: no forks, no watched heap, no delays at calls{lost}"));
        }
    }

    pub fn original(&self) -> &Arc<Variant> {
        &self.original
    }

    /// The target as the user named it.
    pub fn target(&self) -> &Target {
        &self.original.target
    }

    /// What plans for the original are drawn from.
    pub fn domain(&self) -> Domain<'_> {
        self.domain_of(&self.original)
    }

    pub fn domain_of<'s>(&'s self, variant: &'s Variant) -> Domain<'s> {
        let steps = self.steps.get(&variant.id).unwrap_or(&variant.target.steps);
        Domain { steps, ..Domain::new(&variant.target, &self.choices, &self.can, &self.known) }
    }

    /// The variant that a request runs.
    pub fn variant_of<'s>(&'s self, request: &'s Request) -> &'s Arc<Variant> {
        request.variant.as_ref().unwrap_or(&self.original)
    }

    /// The steps of what a request runs, for recording an order that they must keep.
    pub fn steps_mut(&mut self, request: &Request) -> &mut [Step] {
        let variant = self.variant_of(request).clone();
        self.steps.entry(variant.id).or_insert_with(|| variant.target.steps.clone())
    }

    /// A random stream of the caller's own. The seed fixes each in turn.
    pub fn new_rng(&mut self) -> Rng {
        Rng::from_rng(&mut self.rng)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    /// The trials that this engine has launched, without any that were read from a log.
    pub fn launches(&self) -> u64 {
        self.launches
    }

    pub fn is_serial(&self) -> bool {
        self.serial
    }

    pub fn jobs(&self) -> usize {
        if self.serial { 1 } else { self.running.len() }
    }

    /// How long recent fresh starts took.
    pub fn pace(&self) -> Duration {
        self.pace
    }

    /// How many fresh starts cost this much time. It sizes a test so that cheap evidence is not spared.
    pub fn starts_in(&self, time: Duration) -> u64 {
        (time.div_duration_f64(self.pace.max(Duration::from_micros(100))) * self.jobs() as f64) as u64
    }

    /// The files that a variant has been seen to load. An emulated run does not show them, so for a
    /// variant that has shown none they are the original's.
    pub fn libraries(&self, variant: &Variant) -> BTreeSet<PathBuf> {
        let seen = |id| self.libraries.get(&id).filter(|libraries| !libraries.is_empty());
        seen(variant.id).or(seen(self.original.id)).cloned().unwrap_or_default()
    }

    pub fn learn(&mut self, lesson: Lesson) {
        tracing::info!(?lesson, "learned");
        match lesson {
            Lesson::CopiesCollide => self.serial = true,
            Lesson::NeedsIsolation => self.isolation.is_on = true,
            Lesson::IsSpoiled(signature) => self.isolation.spoiled_by = Some(signature),
            Lesson::CannotUseMalloc => return self.can.python_malloc = false,
            Lesson::CannotUseDebugHooks => return self.can.python_debug = false,
            Lesson::UnfitFactor(unfit) => return self.choices.vary.retain(|&factor| factor != unfit),
            Lesson::CannotPreload => self.can.preload = false,
            Lesson::CannotTrace => self.can.trace = false,
            Lesson::CannotPauseLines => self.can.pause_lines = false,
            Lesson::CannotStep => self.can.step = false,
            Lesson::UnfitAllocators(unfit) => return self.can.allocators.retain(|it| !unfit.contains(it)),
            Lesson::Pollute(tests) => return self.known.tests.polluters.extend(tests),
            Lesson::IsBroken { test, is_fatal } => {
                self.known.tests.broken.push(test);
                self.known.tests.fatal.extend(is_fatal.then_some(test));
            }
            Lesson::Hangs => return self.timeouts.hang_is_known = true,
        }
        // Any earlier outcome may have come from the collision, the instrument or the broken test.
        self.ledger.clear();
        self.plain_runs.iter_mut().for_each(Vec::clear);
    }

    /// Forgets the instructions and lines that surveys and failures showed, so that a new survey
    /// starts from nothing.
    pub fn forget_surveys(&mut self) {
        self.known.sites.retain(|site, _| matches!(site.point, Point::Before(_) | Point::After(_)));
        self.scouted.forget_surveys();
    }

    /// From now on, keeps the trials as written that any stage makes, for [`Self::take_plain_runs`].
    pub fn keep_plain_runs(&mut self) {
        self.plain_runs.get_or_insert_default();
    }

    pub fn take_plain_runs(&mut self) -> Vec<Trial> {
        self.plain_runs.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Tells the user of something that could not be done, at once and again in the summary.
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.notes.contains(&text) {
            self.observer.note(&text);
            self.notes.push(text);
        }
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn observer(&self) -> &'a dyn Observer {
        self.observer
    }

    pub fn now(&self) -> Duration {
        self.executor.now()
    }

    /// Zero once the deadline has passed.
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_sub(self.now())
    }

    /// Gives `work` a deadline, unless there is already an earlier one. It returns nothing if a
    /// deadline passed, so work that has results along the way must keep them outside.
    pub fn within<T>(
        &mut self,
        limit: Duration,
        work: impl FnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<Option<T>, Halt> {
        let outer = self.deadline;
        self.deadline = outer.min(self.now().saturating_add(limit));
        let result = work(self);
        self.deadline = outer;
        match result {
            Err(Halt::OutOfTime) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Charges the time of `work` to a phase, and shows `text` as the progress meanwhile.
    pub fn in_phase<T>(&mut self, phase: Phase, text: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.timesheet.switch((phase, text.into()), self.now());
        self.observer.phase(phase, text);
        tracing::info!("{text}");
        let result = work(self);
        self.observer.phase(outer.0, &outer.1);
        self.timesheet.switch(outer, self.now());
        result
    }

    pub fn phases(&self) -> Phases {
        self.timesheet.read(self.now())
    }
}

//! What the user has chosen for a command, and the engine that is set up from it.

use super::Error;
use crate::confirm::Screen;
use crate::engine::{Engine, Halt, Observer, Settings, Timeouts};
use crate::exec::{self, Pool, Request, Variant, emulator};
use crate::plan::{Choices, Plan};
use crate::results::shard::Shard;
use crate::store::case::Case;
use crate::target::Target;
use std::sync::Arc;
use std::time::Duration;

/// For all findings of a run. Few take a tenth of it.
pub const DEFAULT_SHRINK_TIME: Duration = Duration::from_secs(120);
/// Nobody watches a command that gives a verdict, so even the run that shows how long the target takes has a limit.
const FIRST_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Options {
    pub jobs: usize,
    pub seed: u64,
    pub shard: Option<Shard>,
    pub choices: Choices,
    pub timeout: Option<Duration>,
    /// Nothing to leave findings as they were found.
    pub shrink_time: Option<Duration>,
    /// When the command began and when it must end, by [`exec::now`].
    pub began: Duration,
    pub deadline: Option<Duration>,
}

/// A job for each CPU, a new seed, and every factor.
impl Default for Options {
    fn default() -> Self {
        Self {
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            seed: rand::random_range(1..100_000),
            shard: None,
            choices: Choices::default(),
            timeout: None,
            shrink_time: None,
            began: exec::now(),
            deadline: None,
        }
    }
}

impl Options {
    /// The same, ending at most `time` from now.
    pub(super) fn within(&self, time: Option<Duration>) -> Self {
        let own = time.map(|time| exec::now().saturating_add(time));
        Self { deadline: self.deadline.into_iter().chain(own).min(), ..self.clone() }
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| exec::now() >= deadline)
    }

    pub(super) fn settings(&self) -> Settings {
        Settings {
            choices: self.choices.clone(),
            seed: self.shard.as_ref().map_or(self.seed, |shard| shard.slot.stream(self.seed)),
            timeouts: Timeouts { fixed: self.timeout, ..Timeouts::default() },
            began: self.began,
            deadline: self.deadline,
            ..Settings::default()
        }
    }

    pub(super) fn settings_for(&self, case: &Case) -> Settings {
        let timeouts = Timeouts { fixed: self.timeout.or(case.timeout()), ..Timeouts::default() };
        Settings { timeouts, serial: case.file.serial, isolated: case.file.isolated, ..self.settings() }
    }

    /// For a command that gives a verdict on a case: it varies only what the case allows.
    pub(super) fn settings_to_judge(&self, case: &Case) -> Result<Settings, Halt> {
        let (file, settings) = (&case.file, self.settings_for(case));
        let cpus = emulator::models(&case.target, file.plan.cpu.as_slice());
        let choices = Choices {
            vary: file.vary.clone().unwrap_or_else(|| self.choices.vary.clone()),
            env: file.plan.env.iter().map(|(name, value)| (name.clone(), vec![value.clone()])).collect(),
            cpus: cpus.map_err(|error| Halt::CannotRun(error.to_string()))?,
        };
        Ok(Settings { choices, ..unattended(settings) })
    }

    pub(super) fn engine<'a>(
        &self,
        target: &Target,
        settings: Settings,
        observer: &'a dyn Observer,
    ) -> Result<Engine<'a>, Error> {
        let original = Variant::new(target.clone());
        let (pool, is_needed) = (Pool::new(&original, self.jobs)?, settings.isolated);
        let mut engine = Engine::new(original, Box::new(pool), settings, observer);
        engine.isolate_if(is_needed)?;
        Ok(engine)
    }
}

pub(super) fn unattended(settings: Settings) -> Settings {
    Settings { timeouts: Timeouts { first: Some(FIRST_TIMEOUT), ..settings.timeouts }, ..settings }
}

/// Runs a case's program once, and trusts its saved failure. `variant` holds the case's target.
pub(super) fn screen(engine: &mut Engine, case: &Case, variant: &Arc<Variant>) -> Result<Screen, Halt> {
    let (plan, can) = (&case.file.plan, engine.domain().can);
    // A plan that the machine cannot carry out would pass, and prove nothing.
    if let Some(allocator) = plan.alloc.allocator.filter(|allocator| !can.allocators.contains(allocator)) {
        return Err(Halt::CannotRun(format!(
            "its plan needs {}, which is not installed",
            allocator.library()
        )));
    } else if !can.trace
        && case.target.obstacle.is_none()
        && (plan.timing.needs_tracer() || plan.timing.one_cpu)
    {
        return Err(Halt::CannotRun("its plan needs ptrace, which is refused here".into()));
    } else if !can.preload
        && case.target.obstacle.is_none()
        && plan.changed(|plan| plan.alloc.jitter = None).needs().shim
    {
        return Err(Halt::CannotRun("its plan needs a preloaded library, which is not possible here".into()));
    }
    let mut screen =
        Screen::new(engine, Request::start(Plan { env: plan.env.clone(), ..Plan::default() }).on(variant))?;
    screen.trust(case.file.failure.clone());
    Ok(screen)
}

//! The jobs that a user asks for, each from a target to a saved result.

pub mod bisect;
pub mod check;
pub mod cluster;
pub mod compare;
mod describe;
mod doctor;
mod explain;
mod gauge;
pub mod merge;
mod probe;
mod reduce;
mod replay;
pub mod subject;

pub use doctor::{Check, Checkup, checkup};
pub use explain::{Explanation, explain, fingerprint};
pub use probe::Prober;
pub use replay::{Replay, debug, replay};

use crate::exec::{ExecError, Pool, Request};
use crate::plan::{Factor, Space};
use crate::search::hunt::{Hunt, Limits};
use crate::search::{Batch, Finding, Halt, Lab, Observer, Purpose, Status, Trial, Witness};
use crate::store::case::Case;
use crate::store::shard::Shard;
use crate::store::summary::Summary;
use crate::store::{FORMAT, RunFolder, SavedRun, StoreError, TargetSpec, TrialLog};
use crate::target::uv::UvError;
use crate::target::{Target, TargetError};
use std::ops::ControlFlow;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Search(#[from] Halt),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Error {
    /// Whether the machine or the build lacks something, as opposed to the request being wrong.
    fn is_lack(&self) -> bool {
        match self {
            Self::Search(halt) => matches!(halt, Halt::CannotRun(_) | Halt::Exec(ExecError::Refused(_))),
            Self::Store(StoreError::Target(error)) => !matches!(
                error,
                TargetError::NotOneProgram
                    | TargetError::BadPattern { .. }
                    | TargetError::Uv(UvError::Header { .. })
            ),
            _ => false,
        }
    }

    /// Says which of several targets it is about.
    fn within(self, name: &str) -> Self {
        if self.is_lack() { Halt::CannotRun(format!("{name}: {self}")).into() } else { self }
    }
}

impl From<ExecError> for Error {
    fn from(error: ExecError) -> Self {
        Self::Search(error.into())
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub jobs: usize,
    pub seed: u64,
    pub shard: Option<Shard>,
    pub vary: Vec<Factor>,
    pub env: Vec<(String, Vec<String>)>,
    /// The models to emulate.
    pub cpus: Vec<String>,
    pub timeout: Option<Duration>,
    /// Nothing to leave findings as they were found.
    pub shrink_time: Option<Duration>,
}

/// A job for each CPU, a new seed, and every factor.
impl Default for Options {
    fn default() -> Self {
        Self {
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            seed: rand::random_range(1..100_000),
            shard: None,
            vary: Factor::ALL.into(),
            env: Vec::new(),
            cpus: Vec::new(),
            timeout: None,
            shrink_time: None,
        }
    }
}

impl Options {
    fn lab<'a>(&self, target: &Target, observer: &'a dyn Observer) -> Result<Lab<'a>, Error> {
        let seed = self.shard.as_ref().map_or(self.seed, |shard| shard.slot.stream(self.seed));
        let space =
            Space { cpus: self.cpus.clone(), ..Space::new(target, self.vary.clone(), self.env.clone()) };
        let mut lab =
            Lab::new(target.clone(), space, Box::new(Pool::new(target, self.jobs)?), seed, observer);
        lab.timeouts.fixed = self.timeout;
        Ok(lab)
    }
}

/// Logs each trial before anyone hears of it.
struct Logging<'a> {
    log: TrialLog,
    observer: &'a dyn Observer,
}

impl Observer for Logging<'_> {
    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }

    fn trial(&self, trial: &Trial) -> std::io::Result<()> {
        self.log.append(trial)?;
        self.observer.trial(trial)
    }

    fn standing(&self, trials: u64, confirmed: u64) {
        self.observer.standing(trials, confirmed);
    }

    fn phase(&self, text: &str) {
        self.observer.phase(text);
    }

    fn note(&self, text: &str) {
        self.observer.note(text);
    }
}

/// The main job: hunts, shrinks and saves. After an interruption it gives what is known so far.
pub fn run(
    target: &Target,
    limits: Limits,
    options: &Options,
    folder: RunFolder,
    observer: &dyn Observer,
) -> Result<Summary, Error> {
    let observer = Logging { log: TrialLog::create(&folder.log())?, observer };
    let hunted = options.lab(target, &observer).and_then(|mut lab| {
        let mut hunt = Hunt::new(&lab, limits);
        let interrupted = was_interrupted(hunt.run(&mut lab).map_err(Error::from))?;
        Ok((lab, hunt, interrupted))
    });
    let (mut lab, hunt, interrupted) = match hunted {
        Err(error @ Error::Search(Halt::CannotRun(_) | Halt::Exec(ExecError::Refused(_)))) => {
            folder.discard();
            return Err(error);
        }
        other => other?,
    };
    let summary =
        Summary { interrupted, shard: options.shard.clone(), ..describe::hunt(&hunt, &lab, options.seed) };
    let findings = hunt.findings.into_iter().filter(Finding::is_live).collect();
    finish(&mut lab, summary, findings, options, &folder)
}

/// Shrinks the findings of a saved run further, in its own folder.
pub fn shrink_run(folder: &RunFolder, options: &Options, observer: &dyn Observer) -> Result<Summary, Error> {
    let (run, target) = folder.load()?;
    let observer = Logging { log: TrialLog::reopen(&folder.log())?, observer };
    let options = Options {
        vary: run.vary,
        env: run.env,
        cpus: run.cpus,
        timeout: options.timeout.or(run.timeout),
        ..options.clone()
    };
    let mut lab = options.lab(&target, &observer)?;
    lab.serial = run.serial;
    lab.timeouts.hang_is_known = run.findings.iter().any(|finding| finding.example.is_timeout());
    scout(&mut lab)?;
    finish(&mut lab, Summary { interrupted: false, ..folder.summary()? }, run.findings, &options, folder)
}

/// Shrinks a case further, into a new run.
pub fn shrink_case(
    case: &Case,
    options: &Options,
    folder: &RunFolder,
    observer: &dyn Observer,
) -> Result<Summary, Error> {
    let observer = Logging { log: TrialLog::create(&folder.log())?, observer };
    let options = Options { timeout: options.timeout.or(case.timeout()), ..options.clone() };
    let mut lab = options.lab(&case.target, &observer)?;
    lab.serial = case.file.serial;
    scout(&mut lab)?;
    let (mut findings, mut trials, began) = (Vec::new(), 0, lab.now());
    let deadline = began + options.shrink_time.unwrap_or_default() / 4;
    let batch = Batch {
        purpose: Purpose::Settle,
        jobs: 1,
        least: 10,
        most: 100 * replay::default_trials(case),
        deadline,
    };
    lab.series(
        batch,
        |_, _, _| Request::start(case.file.plan.clone()),
        |_, trial| {
            trials += 1;
            let is_it = case.file.failure.as_ref().is_none_or(|signature| trial.shows(signature));
            let Some(failure) = trial.failure().filter(|_| is_it) else { return ControlFlow::Continue(()) };
            let mut finding = Finding { status: Status::Confirmed, ..Finding::new(failure.clone()) };
            finding.record(&trial, failure, None);
            findings.push(finding);
            ControlFlow::Break(())
        },
    )?;
    let summary = Summary {
        trials,
        starts: trials,
        seconds: (lab.now() - began).as_secs_f64(),
        findings: findings.iter().map(|finding| describe::finding(finding, &lab.target)).collect(),
        ..describe::blank(&lab, options.seed)
    };
    finish(&mut lab, summary, findings, &options, folder)
}

/// Learns what a hunt would have: the target's pace, its threads and its sites.
fn scout(lab: &mut Lab) -> Result<(), Halt> {
    use crate::exec::Probe;
    lab.run_on(0, Purpose::Settle, Request { probe: Probe::Sites, ..Request::default() })?;
    if lab.space.concurrent && lab.space.can_trace {
        lab.run_on(
            0,
            Purpose::Errand,
            Request {
                probe: Probe::Survey { after_micros: 0, lead: crate::plan::site::Role::Spawned },
                ..Request::default()
            },
        )?;
    }
    Ok(())
}

fn finish(
    lab: &mut Lab,
    mut summary: Summary,
    mut findings: Vec<Finding>,
    options: &Options,
    folder: &RunFolder,
) -> Result<Summary, Error> {
    let save = |summary: &Summary, findings: &[Finding], lab: &Lab| {
        folder.save_summary(summary)?;
        folder.save(&SavedRun {
            format: FORMAT,
            target: TargetSpec::of(&lab.target),
            steps_sha256: SavedRun::digest(&lab.target),
            vary: options.vary.clone(),
            env: options.env.clone(),
            cpus: options.cpus.clone(),
            timeout: options.timeout,
            serial: lab.serial,
            findings: findings.to_vec(),
        })
    };
    save(&summary, &findings, lab)?;
    if summary.interrupted || findings.is_empty() {
        return Ok(summary);
    }
    let (began, mut reduced, mut result) = (lab.now(), Vec::new(), Ok(()));
    if let Some(time) = options.shrink_time {
        result = reduce::all(lab, &mut findings, began.saturating_add(time), folder, &mut reduced);
        summary.shrink_seconds += (lab.now() - began).as_secs_f64();
        describe::add_reductions(&mut summary, &findings, &reduced, &lab.target);
        for one in &reduced {
            let witness = Witness { plan: one.plan.clone(), fired: Vec::new(), depth: None };
            findings[one.finding].witnesses.insert(0, witness);
        }
        save(&summary, &findings, lab)?;
    }
    let time = options.shrink_time.unwrap_or_default();
    let result = result.and_then(|()| explain::findings(lab, &mut summary, &findings, &reduced, time));
    summary.interrupted = matches!(result, Err(Error::Search(Halt::Interrupted)));
    save(&summary, &findings, lab)?;
    was_interrupted(result).map(|_| summary)
}

fn was_interrupted(result: Result<(), Error>) -> Result<bool, Error> {
    match result {
        Err(Error::Search(Halt::Interrupted)) => Ok(true),
        other => other.map(|()| false),
    }
}

//! The two ends of `stressrun run --cluster`: the user's, and that of a shard on a worker.
//!
//! A worker gets the user's own command line, so every flag works there. In front of it goes
//! `--as-worker`, whose [`Orders`] overrule the few flags that concern the whole hunt.

use super::Error;
use super::progress::Progress;
use crate::answer::Audience;
use crate::commands::Options;
use crate::commands::cluster::{self, Job};
use crate::engine::{Observer, Phase, Trial};
use crate::hunt::Limits;
use crate::results::shard::Slot;
use crate::results::summary::{FindingSummary, Summary};
use crate::store::{RunFolder, TargetSpec};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde::Deserialize;
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Of `--budget`. The rest is for sending files and merging runs.
const HUNTING_SHARE: f64 = 0.5;
const SHRINKING_SHARE: f64 = 0.3;

#[derive(Args)]
pub struct Cluster {
    /// Run the hunt on a Dask cluster, given its scheduler's address or scheduler file
    #[arg(long = "cluster", value_name = "ADDRESS", conflicts_with = "shard", value_parser = NonEmptyStringValueParser::new())]
    address: Option<String>,
    /// With --cluster: a file or folder to send beside the target and its local modules
    #[arg(long, value_name = "PATH", requires = "address")]
    send: Vec<String>,
    #[arg(long, hide = true, value_parser = Orders::read)]
    pub as_worker: Option<Orders>,
}

#[derive(Clone, Deserialize)]
pub struct Orders {
    pub slot: Slot,
    pub seed: u64,
    pub iters: Option<u64>,
    seconds: Option<f64>,
    pub max_failures: Option<u64>,
    pub out: PathBuf,
    /// The file in which to keep its progress.
    status: PathBuf,
}

impl Orders {
    fn read(path: &str) -> Result<Self, String> {
        let text = std::fs::read(path).map_err(|error| error.to_string())?;
        serde_json::from_slice(&text).map_err(|error| error.to_string())
    }

    pub fn time(&self) -> Option<Duration> {
        self.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }
}

impl Cluster {
    /// Where the hunt is to run, unless that is here.
    pub fn address(&self) -> Option<&str> {
        self.address.as_deref().filter(|_| self.as_worker.is_none())
    }

    /// The target is not opened, since only the workers need to be able to run it.
    pub fn run(
        &self,
        address: &str,
        spec: TargetSpec,
        limits: Limits,
        options: &Options,
        jobs: Option<usize>,
        out: Option<&Path>,
    ) -> Result<Summary, Error> {
        let file = spec.script.as_ref().filter(|script| !["-m", "-c"].contains(&script.as_str()));
        if let Some(Err(error)) = file.map(std::fs::File::open) {
            return Err(format!("cannot read {}: {error}", spec.script.unwrap_or_default()).into());
        }
        let words = [spec.args, spec.command, spec.load.clone()].concat();
        let first = file.or(words.first()).filter(|_| spec.script.as_deref() != Some("-c"));
        let name = Path::new(first.map_or("cluster", String::as_str)).file_stem();
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let typed = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        let share = |share| options.deadline.map(|budget| budget.mul_f64(share));
        let limits = Limits { time: limits.time.into_iter().chain(share(HUNTING_SHARE)).min(), ..limits };
        let shrink_words = options.shrink_time.map(|time| {
            let flags = [format!("--shrink-time={}", time.as_secs_f64()), format!("--seed={}", options.seed)];
            let budget = share(SHRINKING_SHARE).map(|budget| format!("--budget={}", budget.as_secs_f64()));
            flags.into_iter().chain(budget).chain(jobs.map(|jobs| format!("--jobs={jobs}"))).collect()
        });
        let job = Job {
            address: address.into(),
            folder: std::env::current_dir()?,
            script: spec.script,
            words,
            send: self.send.clone(),
            hunt_words: typed
                .enumerate()
                .filter(|(at, word)| (*at, &**word) != (0, "run"))
                .map(|it| it.1)
                .collect(),
            shrink_words,
            seed: options.seed,
            iters: limits.iters,
            seconds: limits.time.map(|time| time.as_secs_f64()),
            max_failures: limits.max_failures,
        };
        let progress = Progress::start(limits.iters, limits.time)?;
        let folder = RunFolder::create(out, &name, options.seed)?;
        let show = |trials, failures| progress.count(trials, failures);
        Ok(cluster::run(&job, spec.python.as_deref(), folder, &progress, show)?)
    }

    /// Shows what `progress` would, and on a worker also tells the driver.
    pub fn audience<'a>(&'a self, progress: &'a Progress) -> impl Audience {
        Reporting {
            progress,
            status: self.as_worker.as_ref().map(|it| &*it.status),
            due: Cell::new(Instant::now()),
        }
    }
}

struct Reporting<'a> {
    progress: &'a Progress,
    status: Option<&'a Path>,
    due: Cell<Instant>,
}

impl Audience for Reporting<'_> {
    fn confirmed(&self, finding: &FindingSummary) {
        self.progress.confirmed(finding);
    }

    fn answered(&self, finding: &FindingSummary) {
        self.progress.answered(finding);
    }
}

impl Observer for Reporting<'_> {
    fn is_interrupted(&self) -> bool {
        self.progress.is_interrupted()
    }

    fn trial(&self, trial: &Trial) -> std::io::Result<()> {
        self.progress.trial(trial)
    }

    fn standing(&self, trials: u64, confirmed: u64) {
        if let Some(status) = self.status.filter(|_| Instant::now() >= self.due.get()) {
            self.due.set(Instant::now() + Duration::from_millis(50));
            // A reader skips a file that is half written, and the run's own files have the last word.
            _ = std::fs::write(
                status,
                serde_json::json!({"trials": trials, "failures": confirmed}).to_string(),
            );
        }
    }

    fn phase(&self, phase: Phase, text: &str) {
        self.progress.phase(phase, text);
    }

    fn note(&self, text: &str) {
        self.progress.note(text);
    }
}

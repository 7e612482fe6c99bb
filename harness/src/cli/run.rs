//! `stressrun run`.

use super::cluster::Cluster;
use super::progress::Progress;
use super::{Common, Error, Exit, values};
use crate::commands::{self, Options};
use crate::engine::Observer;
use crate::exec::emulator;
use crate::hunt::Limits;
use crate::plan::{Choices, Factor};
use crate::results::shard::{Shard, Slot};
use crate::results::summary::Summary;
use crate::store::{HuntFile, RunFolder, TargetSpec};
use crate::target::{Input, Rules, Target};
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

/// Most trials of a suite run one test, so a large one gets more of them by default.
const TRIALS_FOR_A_TEST: u64 = 50;

#[derive(Args)]
pub struct Run {
    /// A Python script and its arguments, or after `--` any command
    #[arg(
        value_name = "SCRIPT.py | -- COMMAND",
        trailing_var_arg = true,
        required_unless_present_any = ["load", "code", "module", "resume"],
        conflicts_with_all = ["load", "code", "module"]
    )]
    words: Vec<String>,
    /// Python code and its arguments, as for `python -c`; it ends the options
    #[arg(short = 'c', value_name = "CODE", num_args = 1.., allow_hyphen_values = true, conflicts_with = "load")]
    code: Vec<String>,
    /// A Python module and its arguments, as for `python -m`; it ends the options
    #[arg(short = 'm', value_name = "MODULE", num_args = 1.., allow_hyphen_values = true, conflicts_with = "load")]
    module: Vec<String>,
    /// Open and close these shared libraries, in varied order and with varied flags
    #[arg(long, value_name = "LIB.so", num_args = 1..)]
    load: Vec<String>,
    /// Trials in the hunt; shrinking is extra [default: until nothing new fails; at most 1000, or 60 s]
    #[arg(long, short = 'n', value_name = "N", value_parser = values::count)]
    iters: Option<u64>,
    /// The time for hunting and for confirming failures, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    time: Option<Duration>,
    /// Stop the hunt after this many failures
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_failures: Option<u64>,
    /// The factors to vary, of order, layout, timing, alloc, hash, env, cpu, gc, io and random; or none [default: all]
    #[arg(long, value_name = "LIST", value_parser = values::factors)]
    vary: Option<values::Factors>,
    /// Values to try for a variable; an empty one unsets it
    #[arg(long, value_name = "NAME=a,b", value_parser = values::variable)]
    env: Vec<(String, Vec<String>)>,
    /// CPU models to emulate with qemu-user, such as Nehalem,Haswell or on ARM cortex-a53,neoverse-n1
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    cpu: Vec<String>,
    /// The interpreter [default: the active venv, ./.venv, then python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Start the target afresh for every trial, and never fork
    #[arg(long)]
    cold: bool,
    /// Give the target a network with nothing but loopback
    #[arg(long)]
    no_network: bool,
    /// Give each trial its own copy-on-write view of the working folder, /tmp and /dev/shm
    #[arg(long)]
    isolate: bool,
    /// A trial that holds more has run out of memory, such as 500M or 2G [default: 90% of what the machine or its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// A trial fails when a line of its output matches
    #[arg(long, value_name = "REGEX")]
    fail_on: Option<String>,
    /// A failure does not count when a line of its output matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<String>,
    /// Run a test runner's command as a whole, like any other command
    #[arg(long)]
    no_suite: bool,
    /// Also write the result as JUnit XML, with a test case for each test of a suite
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Report findings as they were found
    #[arg(long)]
    no_shrink: bool,
    /// The time for shrinking all findings, and again for finding their causes [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    shrink_time: Option<Duration>,
    /// The run's folder [default: a new one under stressrun-out/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with the run in --out, or else with the latest of this target
    #[arg(long)]
    resume: bool,
    /// Run the Ith of N shares of --iters, counting from 1; `merge` joins the runs
    #[arg(long, value_name = "I/N")]
    shard: Option<Slot>,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    common: Common,
    /// A resumed hunt that was to end soon after its last new failure still does.
    #[arg(skip)]
    until_quiet: bool,
    #[arg(skip)]
    stdin: Option<Input>,
}

impl Run {
    pub fn execute(mut self) -> Result<Exit, Error> {
        if let Some(orders) = &self.cluster.as_worker {
            (self.iters, self.time, self.max_failures) = (orders.iters, orders.time(), orders.max_failures);
            (self.shard, self.common.seed) = (Some(orders.slot), Some(orders.seed));
            (self.out, self.no_shrink) = (Some(orders.out.clone()), true);
        }
        let takes_stdin = self.names_target() && self.cluster.as_worker.is_none();
        let taken = if takes_stdin { super::stdin::take()? } else { Default::default() };
        self.stdin = taken.input;
        let (mut summary, shown) = match self.cluster.address() {
            Some(_) if self.resume => {
                return Err("--resume is for a run on one machine, and cannot go with --cluster".into());
            }
            Some(_) if self.stdin.is_some() => {
                return Err(
                    "standard input cannot be sent to a cluster; have the target open a file instead".into(),
                );
            }
            Some(address) => {
                let (jobs, out) = (self.common.jobs, self.out.as_deref());
                (
                    self.cluster.run(address, self.spec(), self.limits(), &self.options()?, jobs, out)?,
                    Vec::new(),
                )
            }
            None if self.resume => self.go_on()?,
            None => self.hunt(None, None)?,
        };
        // The target may have failed for want of its input.
        summary.notes.extend(taken.note.filter(|_| !summary.findings.is_empty()));
        if let Some(path) = &self.junit {
            std::fs::write(path, crate::report::junit::document(&summary)?)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        self.common.conclude(&summary, &shown)
    }

    fn options(&self) -> Result<Options, Error> {
        let choices =
            Choices { env: self.env.clone(), cpus: self.cpu.clone(), ..values::Factors::chosen(&self.vary) };
        if let Some(name) = choices.wasted().map(Factor::name) {
            return Err(format!("--{name} lists values to vary, but --vary leaves out `{name}`").into());
        }
        let shrink_time =
            (!self.no_shrink).then_some(self.shrink_time.unwrap_or(commands::DEFAULT_SHRINK_TIME));
        Ok(Options { choices, shrink_time, ..self.common.options() })
    }

    fn limits(&self) -> Limits {
        let Self { iters, time, max_failures, cold, until_quiet, .. } = *self;
        let limits = Limits { iters, time, max_failures, cold, until_quiet }.bounded();
        // The shares of a hunt add up only if each is run to its end.
        Limits { until_quiet: limits.until_quiet && self.shard.is_none(), ..limits }
    }

    fn go_on(&mut self) -> Result<(Summary, Vec<String>), Error> {
        let target = self.names_target().then(|| self.spec().open()).transpose()?;
        let before = self.run_to_resume(target.as_ref())?;
        before.iter().for_each(|(_, asked)| self.take_unsaid_from(asked));
        // A run that took its command as a whole goes on in that way.
        let is_whole = before.as_ref().is_some_and(|(_, asked)| asked.target.suite.is_none());
        let target = match target.filter(|it| !is_whole || it.as_suite().is_none()) {
            None if self.names_target() => Some(TargetSpec { suite: None, ..self.spec() }.open()?),
            target => target,
        };
        self.hunt(target, before)
    }

    /// On this machine. `opened` is the target if that is at hand, and `before` a run to go on with.
    /// Also returns the IDs of the findings whose answers have been shown.
    fn hunt(
        &self,
        opened: Option<Target>,
        before: Option<(RunFolder, HuntFile)>,
    ) -> Result<(Summary, Vec<String>), Error> {
        let (mut options, mut limits) = (self.options()?, self.limits());
        let earlier = before.as_ref().and_then(|(_, asked)| asked.shard.as_ref());
        let seeded = earlier.map_or(self.common.seed.is_some(), |shard| shard.seeded);
        options.shard = self.shard.map(|slot| Shard::here(slot, limits.iters, seeded));
        limits.iters = options.shard.as_ref().map_or(limits.iters, Shard::share);
        if limits.iters == Some(0) {
            return Err("--iters leaves this shard no trial; ask for at least one for each shard".into());
        }
        let spec = before.as_ref().map_or_else(|| self.spec(), |(_, asked)| asked.target.clone());
        let target = opened.map_or_else(|| spec.open(), Ok)?;
        let is_default = self.iters.is_none() && self.time.is_none() && self.shard.is_none();
        if let Some(suite) = target.as_suite().filter(|_| is_default) {
            limits.iters = limits.iters.max(Some(TRIALS_FOR_A_TEST * suite.tests.len() as u64));
        }
        options.choices.cpus = emulator::models(&target, &options.choices.cpus)?;
        let progress = Progress::start(limits.iters, limits.time)?;
        if let Some(before) = before {
            return Ok((commands::resume(&target, limits, &options, before, &progress)?, progress.shown()));
        }
        let suffix = self.shard.map(|Slot { index, count }| format!("-{index}of{count}"));
        let name = target.name() + &suffix.unwrap_or_default();
        let folder = RunFolder::create(self.out.as_deref(), &name, options.seed)?;
        if self.out.is_none() && folder.path.is_absolute() {
            progress.note(&format!("this folder is read-only, so the run goes to {}", folder.path.display()));
        }
        let summary = commands::run(&target, limits, &options, folder, &self.cluster.audience(&progress))?;
        Ok((summary, progress.shown()))
    }

    fn names_target(&self) -> bool {
        [&self.words, &self.code, &self.module, &self.load].iter().any(|words| !words.is_empty())
    }

    /// Nothing where the target has no run yet, so that one command line both starts and resumes.
    fn run_to_resume(&self, target: Option<&Target>) -> Result<Option<(RunFolder, HuntFile)>, Error> {
        let spec = target.map(TargetSpec::of);
        let fits = |asked: &HuntFile| {
            spec.as_ref().is_none_or(|spec| {
                TargetSpec { suite: asked.target.suite.clone(), ..spec.clone() } == asked.target
            }) && self.common.seed.is_none_or(|seed| seed == asked.seed)
                && self.shard.is_none_or(|slot| asked.shard.as_ref().is_some_and(|shard| shard.slot == slot))
        };
        match RunFolder::to_resume(self.out.as_deref(), fits)? {
            None if target.is_none() => Err("found no run to resume; name its folder with --out".into()),
            found => Ok(found),
        }
    }

    fn take_unsaid_from(&mut self, asked: &HuntFile) {
        let HuntFile { limits, shard, .. } = asked;
        if self.iters.is_none() && self.time.is_none() {
            (self.iters, self.time) = (shard.as_ref().map_or(limits.iters, |shard| shard.iters), limits.time);
            self.max_failures = self.max_failures.or(limits.max_failures);
            self.until_quiet = limits.until_quiet;
        }
        if !self.names_target() {
            (self.env, self.cpu) = (asked.choices.env.clone(), asked.choices.cpus.clone());
            self.no_shrink |= asked.shrink_time.is_none() && self.shrink_time.is_none();
        }
        self.cold |= limits.cold;
        self.shrink_time = self.shrink_time.or(asked.shrink_time);
        self.shard = self.shard.or(shard.as_ref().map(|shard| shard.slot));
        self.vary.get_or_insert_with(|| values::Factors(asked.choices.vary.clone()));
        self.common.seed.get_or_insert(asked.seed);
        self.common.timeout = self.common.timeout.or(asked.timeout);
    }

    fn spec(&self) -> TargetSpec {
        let spec = TargetSpec {
            load: self.load.clone(),
            python: self.python.clone(),
            rules: Rules {
                no_network: self.no_network,
                isolate: self.isolate,
                stdin: self.stdin.clone(),
                fail_on: self.fail_on.clone(),
                ignore: self.ignore.clone(),
                memory: self.memory,
            },
            ..TargetSpec::default()
        };
        let with_flag = |flag: &str, words: &[String]| [&[flag.into()], words].concat();
        let spec = match (&self.code[..], &self.module[..]) {
            ([], []) => spec.with_words(&self.words, values::follow_dashes(&self.words)),
            ([], words) => spec.with_words(&with_flag("-m", words), false),
            (words, _) => spec.with_words(&with_flag("-c", words), false),
        };
        let may_be_suite = !self.no_suite && (!spec.command.is_empty() || !self.module.is_empty());
        TargetSpec { suite: may_be_suite.then(Default::default), ..spec }
    }
}

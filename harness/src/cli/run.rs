//! `stressrun run`.

use super::cluster::Cluster;
use super::progress::Progress;
use super::{Common, Error, Exit, values};
use crate::exec::emulator;
use crate::plan::Factor;
use crate::search::hunt::Limits;
use crate::session::{self, Options};
use crate::store::shard::{Shard, Slot};
use crate::store::{RunFolder, TargetSpec};
use crate::target::Rules;
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_ITERS: u64 = 1000;
const DEFAULT_TIME: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Run {
    /// A Python script and its arguments, or after `--` any command
    #[arg(
        value_name = "SCRIPT.py | -- COMMAND",
        trailing_var_arg = true,
        required_unless_present = "load",
        conflicts_with = "load"
    )]
    words: Vec<String>,
    /// Open and close these shared libraries, in varied order and with varied flags
    #[arg(long, value_name = "LIB.so", num_args = 1..)]
    load: Vec<String>,
    /// Trials in the hunt; shrinking is extra [default: 1000, or 60 s]
    #[arg(long, short = 'n', value_name = "N", value_parser = values::count)]
    iters: Option<u64>,
    /// Wall-clock budget of the hunt, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    time: Option<Duration>,
    /// Stop the hunt after this many failures
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_failures: Option<u64>,
    /// The factors to vary, of order, layout, timing, alloc, hash, env and cpu; or none [default: all]
    #[arg(long, value_name = "LIST", value_parser = values::factors)]
    vary: Option<values::Factors>,
    /// Values to try for a variable; an empty one unsets it
    #[arg(long, value_name = "NAME=a,b", value_parser = values::variable)]
    env: Vec<(String, Vec<String>)>,
    /// CPU models to emulate with qemu-user, such as Nehalem,Haswell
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
    /// A trial that holds more has run out of memory, such as 500M or 2G [default: 90% of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory: Option<u64>,
    /// A trial fails when a line of its output matches
    #[arg(long, value_name = "REGEX")]
    fail_on: Option<String>,
    /// A failure does not count when a line of its output matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<String>,
    /// Report findings as they were found
    #[arg(long)]
    no_shrink: bool,
    /// The time for shrinking all findings, and again for explaining them
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "2m")]
    shrink_time: Duration,
    /// The run's folder [default: a new one under stressrun-out/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run the Ith of N shares of --iters, counting from 1; `merge` joins the runs
    #[arg(long, value_name = "I/N")]
    shard: Option<Slot>,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    common: Common,
}

impl Run {
    pub fn execute(mut self) -> Result<Exit, Error> {
        if let Some(orders) = &self.cluster.as_worker {
            (self.iters, self.time, self.max_failures) = (orders.iters, orders.time(), orders.max_failures);
            (self.shard, self.common.seed) = (Some(orders.slot), Some(orders.seed));
            (self.out, self.no_shrink) = (Some(orders.out.clone()), true);
        }
        let mut options = Options {
            vary: self.vary.clone().map_or(Factor::ALL.into(), |factors| factors.0),
            env: self.env.clone(),
            cpus: self.cpu.clone(),
            shrink_time: (!self.no_shrink).then_some(self.shrink_time),
            ..self.common.options()
        };
        if !options.env.is_empty() && !options.vary.contains(&Factor::Env) {
            return Err("--env lists values to vary, but --vary leaves out `env`".into());
        }
        if !options.cpus.is_empty() && !options.vary.contains(&Factor::Cpu) {
            return Err("--cpu lists models to vary, but --vary leaves out `cpu`".into());
        }
        let is_unbounded = self.iters.is_none() && self.time.is_none();
        let mut limits = Limits {
            iters: self.iters.or(is_unbounded.then_some(DEFAULT_ITERS)),
            time: self.time.or(is_unbounded.then_some(DEFAULT_TIME)),
            max_failures: self.max_failures,
            cold: self.cold,
        };
        if let Some(address) = self.cluster.address() {
            let (jobs, out) = (self.common.jobs, self.out.as_deref());
            return self.common.conclude(&self.cluster.run(
                address,
                self.spec(),
                limits,
                &options,
                jobs,
                out,
            )?);
        }
        options.shard = self.shard.map(|slot| Shard::here(slot, limits.iters, self.common.seed.is_some()));
        limits.iters = options.shard.as_ref().map_or(limits.iters, Shard::share);
        if limits.iters == Some(0) {
            return Err("--iters leaves this shard no trial; ask for at least one for each shard".into());
        }
        let target = self.spec().open()?;
        let suffix = self.shard.map(|Slot { index, count }| format!("-{index}of{count}"));
        let name = target.name() + &suffix.unwrap_or_default();
        options.cpus = emulator::models(&target, &options.cpus)?;
        let progress = Progress::start(limits.iters, limits.time)?;
        let folder = RunFolder::create(self.out.as_deref(), &name, options.seed)?;
        let summary = session::run(&target, limits, &options, folder, &self.cluster.observer(&progress));
        drop(progress);
        self.common.conclude(&summary?)
    }

    fn spec(&self) -> TargetSpec {
        let spec = TargetSpec {
            load: self.load.clone(),
            python: self.python.clone(),
            rules: Rules {
                no_network: self.no_network,
                fail_on: self.fail_on.clone(),
                ignore: self.ignore.clone(),
                memory: self.memory,
            },
            ..TargetSpec::default()
        };
        let is_command = values::follow_dashes(&self.words);
        match self.words.split_first() {
            Some((script, args)) if !is_command => {
                TargetSpec { script: Some(script.clone()), args: args.into(), ..spec }
            }
            _ => TargetSpec { command: self.words.clone(), ..spec },
        }
    }
}

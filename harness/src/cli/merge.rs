//! `stressrun merge`.

use super::{Error, Exit};
use crate::commands::merge::{self, Parts};
use crate::store::RunFolder;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[command(after_help = "\
Examples:
  stressrun --iters 20000 --seed 7 --shard 1/4 --out shards/1 repro.py    (and 2/4 to 4/4 elsewhere)
  stressrun merge shards/* --out merged")]
pub struct Merge {
    /// The runs' folders, or folders that hold them
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// The merged run's folder [default: a new one under stressrun-out/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object instead of the summary
    #[arg(long)]
    json: bool,
}

impl Merge {
    pub fn execute(self) -> Result<Exit, Error> {
        let parts = Parts::read(&self.runs)?;
        let folder = RunFolder::create(self.out.as_deref(), "merged", parts.seed())?;
        let summary = merge::merge(&parts, &folder)?;
        super::print(self.json, &summary, || crate::report::text::summary(&summary))?;
        Ok(Exit::after(false, !summary.findings.is_empty()))
    }
}

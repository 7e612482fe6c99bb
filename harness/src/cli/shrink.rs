//! `stressrun shrink`.

use super::progress::Progress;
use super::{Common, Error, Exit, values};
use crate::commands::{self, Options};
use crate::store::RunFolder;
use crate::store::case::Case;
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct Shrink {
    /// A run's folder, which is updated; or a case, which is shrunk into a new run
    #[arg(value_name = "RUN | CASE")]
    path: PathBuf,
    /// The time for shrinking all findings, and again for finding their causes
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "2m")]
    shrink_time: Duration,
    /// For a case: the interpreter [default: the one that it ran in]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// For a case: the new run's folder [default: a new one under stressrun-out/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Shrink {
    pub fn execute(self) -> Result<Exit, Error> {
        let options = Options { shrink_time: Some(self.shrink_time), ..self.common.options() };
        let progress = Progress::start(None, None)?;
        let summary = if RunFolder::holds_run(&self.path) {
            if self.out.is_some() || self.python.is_some() {
                return Err(
                    "--out and --python are for a case; a run is shrunk in its own folder and interpreter"
                        .into(),
                );
            }
            commands::shrink_run(&RunFolder { path: self.path }, &options, &progress)
        } else if Case::is_at(&self.path) {
            let case = Case::open(&self.path, self.python.as_deref())?;
            let folder = RunFolder::create(self.out.as_deref(), &case.target.name(), options.seed)?;
            commands::shrink_case(&case, &options, &folder, &progress)
        } else {
            return Err(format!(
                "{} is neither a run (it has no run.json) nor a case (it has no case.toml)",
                self.path.display()
            )
            .into());
        };
        let shown = progress.shown();
        drop(progress);
        self.common.conclude(&summary?, &shown)
    }
}

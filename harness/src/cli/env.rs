//! `stressrun env`.

use super::named::Named;
use super::progress::Progress;
use super::{Common, Error, Exit};
use crate::engine::{Observer, Phase};
use crate::fingerprint::Fingerprint;
use crate::store::FORMAT;
use crate::store::fingerprint::{self, FingerprintFile};
use crate::{commands, report};
use clap::Args;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Env {
    /// Show what differs between two runs, cases or saved outputs of this command
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with_all = ["Named", "python"], action = clap::ArgAction::Set)]
    diff: Vec<PathBuf>,
    /// The interpreter [default: the case's, the active venv, ./.venv, then python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    common: Common,
}

impl Env {
    pub fn execute(self) -> Result<Exit, Error> {
        if let [a, b] = &self.diff[..] {
            return self.compare(a, b);
        }
        let file = FingerprintFile::from(if self.named.is_empty() {
            Fingerprint::of_machine()
        } else {
            let (case, progress) = (self.named.open(self.python.as_deref())?, Progress::start(None, None)?);
            progress.phase(Phase::Other, "running it once");
            commands::fingerprint(&case, &self.common.options(), &progress)?
        });
        self.common.print(&file, || report::fingerprint::text(&file))?;
        Ok(Exit::Passed)
    }

    fn compare(&self, a: &Path, b: &Path) -> Result<Exit, Error> {
        let differences = fingerprint::read(a)?.differences(&fingerprint::read(b)?);
        let text =
            || report::fingerprint::differences(&differences, [&a.to_string_lossy(), &b.to_string_lossy()]);
        self.common.print(&serde_json::json!({ "format": FORMAT, "differences": differences }), text)?;
        Ok(Exit::Passed)
    }
}

//! `stressrun env`.

use super::named::Named;
use super::progress::Progress;
use super::{Common, Error, Exit};
use crate::explain::fingerprint::Fingerprint;
use crate::search::Observer;
use crate::store::FORMAT;
use crate::store::fingerprint::{self, FingerprintFile};
use crate::{report, session};
use clap::Args;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Env {
    /// Show what differs between two runs, cases or saved outputs of this command
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with = "Named", action = clap::ArgAction::Set)]
    diff: Vec<PathBuf>,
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
        let file = FingerprintFile::from(match self.named.open()? {
            Some(case) => {
                let progress = Progress::start(None, None)?;
                progress.phase("running it once");
                session::fingerprint(&case, &self.common.options(), &progress)?
            }
            None => Fingerprint::of_machine(),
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

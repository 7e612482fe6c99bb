//! `stressrun explain`.

use super::named::Named;
use super::progress::Progress;
use super::{Common, Error, Exit, values};
use crate::{commands, report};
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct Explain {
    /// The time for experiments
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "10m")]
    time: Duration,
    /// Another interpreter, in which to try an extension that seems to be built for it
    #[arg(long, value_name = "PATH")]
    other_python: Vec<PathBuf>,
    /// The interpreter [default: the case's, the active venv, ./.venv, then python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    common: Common,
}

impl Explain {
    pub fn execute(self) -> Result<Exit, Error> {
        if self.named.is_empty() {
            return Err("name a case or a script to explain, or a command after `--`".into());
        }
        let case = self.named.open(self.python.as_deref())?;
        if let Some(missing) = self.other_python.iter().find(|it| !it.exists() && which::which(it).is_err()) {
            return Err(format!("cannot find the Python interpreter {}", missing.display()).into());
        }
        let progress = Progress::start(None, None)?;
        let explanation =
            commands::explain(&case, &self.other_python, self.time, &self.common.options(), &progress);
        drop(progress);
        let explanation = explanation?;
        self.common.print(&explanation, || report::text::explanation(&explanation))?;
        Ok(Exit::after(explanation.interrupted, explanation.failures > 0))
    }
}

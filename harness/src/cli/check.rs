//! `stressrun check`.

use super::progress::Progress;
use super::{Common, Error, Exit, values};
use crate::commands::check::{self, Effort, Status};
use crate::report::check::{self as report, github, junit};
use crate::store::case::find_cases;
use clap::Args;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

#[derive(Args)]
pub struct Check {
    /// Cases, or folders that hold them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// The accepted chance that replaying misses a bug that is still there
    #[arg(long, value_name = "CHANCE", value_parser = values::share, default_value = "0.1%")]
    miss: f64,
    /// Trials in each case's hunt [default: the case's, or 2000]
    #[arg(long, short = 'n', value_name = "N", value_parser = values::count)]
    iters: Option<u64>,
    /// The time for each stage of a case [default: the case's, or 60 s]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    time: Option<Duration>,
    /// The interpreter [default: the one that each case ran in]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Find the program in this folder, and not in each case's working folder
    #[arg(long, value_name = "DIR", value_parser = values::folder)]
    folder: Option<PathBuf>,
    /// Give the targets a network with nothing but loopback
    #[arg(long)]
    no_network: bool,
    #[command(flatten)]
    common: Common,
}

impl Check {
    pub fn execute(self) -> Result<Exit, Error> {
        let cases = find_cases(&self.paths)?;
        // Before the work, which a bad path would waste and an old report would misstate.
        self.junit.as_deref().map(|path| write(path, "")).transpose()?;
        let Self { miss, iters, time, python, folder, no_network, .. } = self;
        let effort = Effort { miss, iters, time, python, folder, no_network };
        let is_github = env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
        let fence = is_github.then(github::fence);
        // With --json, standard output holds the object alone.
        let say = |text: &str| match self.common.json {
            true => drop(write!(anstream::stderr(), "{text}")),
            false => drop(write!(anstream::stdout(), "{text}")),
        };

        let progress = Progress::start(None, None)?.without_notes();
        fence.iter().for_each(|[open, _]| say(open));
        let suite = check::suite(&cases, &effort, &self.common.options(), &progress, |checked| {
            progress.aside(|| say(&report::line(checked)));
        });
        drop(progress);
        say(&report::conclusion(&suite));
        self.common.print(&suite, String::new)?;
        if let Some([_, close]) = fence {
            let workspace = env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
            say(&(close + &github::annotations(&suite, workspace.as_deref())));
        }
        if let Some(path) = &self.junit {
            write(path, &junit::document(&suite)?)?;
        }
        Ok(match Exit::after(suite.interrupted, suite.count(Status::Failed) > 0) {
            Exit::Passed if suite.count(Status::Error) > 0 => Exit::CouldNotRun,
            exit => exit,
        })
    }
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))
}

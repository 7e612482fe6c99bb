//! Runs a hunt as shards on a Dask cluster, through the driver in `python/stressrun/_cluster`, and
//! merges what comes back.

use super::merge::{self, MergeError, Parts};
use crate::engine::{Observer, Phase};
use crate::results::summary::Summary;
use crate::store::{RunFolder, StoreError};
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const DRIVER: [(&str, &str); 6] = [
    ("__init__.py", include_str!("../../python/stressrun/_cluster/__init__.py")),
    ("__main__.py", include_str!("../../python/stressrun/_cluster/__main__.py")),
    ("driver.py", include_str!("../../python/stressrun/_cluster/driver.py")),
    ("fleet.py", include_str!("../../python/stressrun/_cluster/fleet.py")),
    ("payload.py", include_str!("../../python/stressrun/_cluster/payload.py")),
    ("worker.py", include_str!("../../python/stressrun/_cluster/worker.py")),
];

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(
        "--cluster needs the Python package `distributed`, in stressrun's environment or the active one; \
         install it with `pip install 'stressrun[cluster]'`"
    )]
    NoDask,
    #[error("cannot run the Dask driver: {0}")]
    Io(#[from] io::Error),
    /// In the driver's words.
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Merge(#[from] MergeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What the driver is asked to do.
#[derive(Serialize)]
pub struct Job {
    /// Or the path of a scheduler file.
    pub address: String,
    /// The working folder.
    pub folder: PathBuf,
    pub script: Option<String>,
    /// The rest of the target. Those that name local files are sent.
    pub words: Vec<String>,
    pub send: Vec<String>,
    /// The command line of each shard.
    pub hunt_words: Vec<String>,
    /// The flags of `stressrun shrink`. Nothing to leave findings as they were found.
    pub shrink_words: Option<Vec<String>>,
    pub seed: u64,
    pub iters: Option<u64>,
    pub seconds: Option<f64>,
    pub max_failures: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    /// Trials, and confirmed failures.
    Progress([u64; 2]),
    Phase(String),
    Note(String),
    /// A note that also goes into the summary.
    Warning(String),
    /// The hunt's seconds.
    Hunted(f64),
    Error(String),
    Done(serde::de::IgnoredAny),
}

#[derive(Default)]
struct Account {
    seconds: Option<f64>,
    warnings: Vec<String>,
    error: Option<String>,
    is_done: bool,
}

/// `python` is an interpreter that the user named, and `show` hears of trials and failures.
pub fn run(
    job: &Job,
    python: Option<&Path>,
    folder: RunFolder,
    observer: &dyn Observer,
    show: impl Fn(u64, u64),
) -> Result<Summary, ClusterError> {
    let shards = folder.path.join("shards");
    let account = drive(job, python, &shards, observer, show).and_then(|account| match account.error {
        Some(error) => Err(ClusterError::Failed(error)),
        None => Ok(account),
    });
    let interrupted = observer.is_interrupted();
    if !shards.exists() {
        folder.discard();
        let silent = ClusterError::Failed("no shard ended in time; allow more with --time".into());
        return Err(if interrupted { ClusterError::Interrupted } else { account.err().unwrap_or(silent) });
    }
    let account = account.map_err(|error| {
        ClusterError::Failed(format!(
            "{error}\nthe shards so far are kept; `stressrun merge {}` joins them",
            shards.display()
        ))
    })?;
    let mut summary = merge::merge(&Parts::read_without_gaps(std::slice::from_ref(&shards))?, &folder)?;
    summary.interrupted = interrupted;
    summary.seconds = account.seconds.unwrap_or(summary.seconds);
    summary.notes.extend(account.warnings);
    folder.save_summary(&summary)?;
    fs::remove_dir_all(shards)?;
    Ok(summary)
}

/// The first that has Dask: the one that stressrun was installed for, or one that a script would get.
fn interpreter(named: Option<&Path>) -> Result<PathBuf, ClusterError> {
    let own = std::env::current_exe()?.with_file_name("python");
    let find = |python| crate::target::Choice { python, with: &[], folder: Path::new(".") }.installed().ok();
    let has_dask = |python: &PathBuf| {
        let probe = "import importlib.util as u, sys; sys.exit(u.find_spec('distributed') is None)";
        Command::new(python).args(["-c", probe]).output().is_ok_and(|output| output.status.success())
    };
    let candidates = [Some(own.as_path()), None, named, Some("python3".as_ref())];
    let found = candidates.into_iter().filter_map(find).find(has_dask).ok_or(ClusterError::NoDask)?;
    Ok(std::path::absolute(found)?)
}

fn drive(
    job: &Job,
    python: Option<&Path>,
    shards: &Path,
    observer: &dyn Observer,
    show: impl Fn(u64, u64),
) -> Result<Account, ClusterError> {
    let (python, home) = (interpreter(python)?, tempfile::tempdir()?);
    let package = home.path().join("stressrun/_cluster");
    fs::create_dir_all(&package)?;
    fs::write(package.with_file_name("__init__.py"), "")?;
    DRIVER.iter().try_for_each(|(name, text)| fs::write(package.join(name), text))?;
    let mut orders = serde_json::to_value(job).map_err(io::Error::from)?;
    orders["program"] = std::env::current_exe()?.to_string_lossy().into();
    orders["out"] = std::path::absolute(shards)?.to_string_lossy().into();

    let log = home.path().join("stderr");
    // The user's modules must not shadow Dask's, and Ctrl-C must not reach the driver before we do.
    let mut driver = Command::new(python)
        .args(["-c", START])
        .arg(home.path())
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(fs::File::create(&log)?)
        .spawn()?;
    let (mut leash, output) = (driver.stdin.take(), driver.stdout.take());
    // If it has died already, its standard error says why.
    _ = leash.as_mut().map(|input| writeln!(input, "{orders}"));
    let (sender, messages) = mpsc::channel();
    std::thread::spawn(move || {
        let lines =
            output.into_iter().flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|message| sender.send(message))
    });

    let mut account = Account::default();
    loop {
        leash.take_if(|_| observer.is_interrupted());
        match messages.recv_timeout(Duration::from_millis(100)) {
            Ok(Message::Progress([trials, failures])) => show(trials, failures),
            Ok(Message::Phase(text)) => observer.phase(Phase::Other, &text),
            Ok(Message::Note(text)) => observer.note(&text),
            Ok(Message::Warning(text)) => account.warnings.push(text),
            Ok(Message::Hunted(seconds)) => account.seconds = Some(seconds),
            Ok(Message::Error(text)) => account.error = Some(text),
            Ok(Message::Done(_)) => account.is_done = true,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let status = driver.wait()?;
    if !account.is_done && account.error.is_none() {
        let said = String::from_utf8_lossy(&fs::read(log)?).trim_end().to_owned();
        account.error = Some(format!("the Dask driver ended with {status}\n{said}"));
    }
    Ok(account)
}

/// Runs the driver from the folder that is its argument, which takes the working folder's place in `sys.path`.
const START: &str = "\
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
import runpy
runpy.run_module('stressrun._cluster', run_name='__main__', alter_sys=True)";

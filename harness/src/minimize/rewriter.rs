//! The process that proposes smaller versions of a script. It is `agent/rewrite.py`, which runs in the
//! target's own interpreter, so that it knows the same syntax, and never executes the script.

use crate::target::{Step, outline};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

macro_rules! modules {
    ($($name:literal),* $(,)?) => { &[$([$name, include_str!(concat!("../../agent/", $name, ".py"))]),*] };
}

/// Each module's name and text, after those that it imports.
const MODULES: &[[&str; 2]] = modules![
    "rewrite_code",
    "rewrite_tree",
    "rewrite_names",
    "rewrite_slice",
    "rewrite_guards",
    "rewrite_expressions",
    "rewrite_variables",
    "rewrite_functions",
    "rewrite_parameters",
    "rewrite_classes",
    "rewrite_argparse",
    "rewrite_records",
    "rewrite_modules",
    "rewrite_threads",
    "rewrite_blocks",
    "rewrite_statements",
    "rewrite_stack",
    "rewrite_search",
    "rewrite",
];
/// An answer takes up to two seconds for a thousand lines. One that takes far longer is given up.
const PATIENCE: Duration = Duration::from_secs(20);

/// A file is named as in a site: the script by the empty string, and a module by its file name.
#[derive(Serialize)]
pub struct Start {
    pub script: String,
    pub argv: Vec<String>,
    /// Where the script's local modules lie.
    pub folder: Option<PathBuf>,
    /// The failing thread's Python stack, or for a hang every thread's, innermost first.
    pub failing: Vec<(String, u32)>,
    pub exception: Option<String>,
    /// The lines at which the plan pauses a thread.
    pub pinned: Vec<(String, u32)>,
    /// Whether there are controls that would catch a cut which makes a failing check fail by itself.
    pub check_is_guarded: bool,
    pub concurrent: bool,
    pub hangs: bool,
    /// Whether every top-level statement has been found to be needed.
    pub steps_are_needed: bool,
}

/// One version of the script and its local modules.
#[derive(Deserialize)]
pub struct Program {
    pub id: u64,
    pub steps: Vec<Step>,
    /// For each line, its number in the script that the rewriter was started with, or zero.
    pub origins: Vec<u32>,
    /// Those that differ from their files.
    pub modules: BTreeMap<String, Module>,
    /// The lines that were moved into the script from a module, each with that module's file and line.
    pub folded: Vec<(u32, String, u32)>,
}

#[derive(Deserialize)]
pub struct Module {
    pub text: String,
    pub origins: Vec<u32>,
}

pub struct Rewriter {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl Rewriter {
    /// It takes a moment to load, which it can spend while other trials run.
    pub fn spawn(python: &Path) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, so that Ctrl-C reaches only the command.
        let process = outline::helper(python, MODULES)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { process, socket: BufReader::new(ours) })
    }

    /// From now on, an answer that takes longer than this is an error.
    pub fn allow(&mut self, time: Duration) -> io::Result<&mut Self> {
        self.socket.get_ref().set_read_timeout(Some(time.clamp(Duration::from_millis(1), PATIENCE)))?;
        Ok(self)
    }

    /// Gives the program as it is.
    pub fn start(&mut self, start: &Start) -> io::Result<Program> {
        #[derive(Deserialize)]
        struct Reply {
            program: Program,
        }
        Ok(self.ask::<Reply>(&json!({ "start": start }))?.program)
    }

    /// The next version to try, given the IDs of those that have been found not to fail since the last call.
    pub fn next(&mut self, rejected: &[u64]) -> io::Result<Option<Program>> {
        #[derive(Deserialize)]
        struct Reply {
            candidates: Vec<Program>,
        }
        Ok(self.ask::<Reply>(&json!({ "next": { "count": 1, "rejected": rejected } }))?.candidates.pop())
    }

    /// Makes a version the one that later ones are cut from.
    pub fn accept(&mut self, id: u64) -> io::Result<()> {
        self.ask::<IgnoredAny>(&json!({ "accept": id })).map(drop)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &serde_json::Value) -> io::Result<T> {
        self.socket.get_ref().write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Rewriter {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

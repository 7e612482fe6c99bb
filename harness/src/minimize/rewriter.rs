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

/// Each module's name and text, after those that it imports.
const MODULES: [[&str; 2]; 0] = [];
/// It answers within milliseconds. One that takes this long is given up, so that no budget is broken.
const PATIENCE: Duration = Duration::from_secs(5);

/// A file is named as in a site: the script by the empty string, and a module by its file name.
#[derive(Serialize)]
pub struct Start {
    pub script: String,
    pub argv: Vec<String>,
    /// Where the script's local modules lie.
    pub folder: Option<PathBuf>,
    /// The failure's Python stack, innermost first.
    pub failing: Vec<(String, u32)>,
    pub exception: Option<String>,
    /// The lines at which the plan pauses a thread.
    pub pinned: Vec<(String, u32)>,
    /// Whether there are controls that would catch a cut which makes a failing check fail by itself.
    pub check_is_guarded: bool,
    pub concurrent: bool,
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
    /// Also gives the program as it is.
    pub fn start(python: &Path, start: &Start) -> io::Result<(Self, Program)> {
        #[derive(Deserialize)]
        struct Reply {
            program: Program,
        }
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        // In a group of its own, so that Ctrl-C reaches only the command.
        let process = outline::helper(python, &MODULES)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut rewriter = Self { process, socket: BufReader::new(ours) };
        let reply: Reply = rewriter.ask(&json!({ "start": start }))?;
        Ok((rewriter, reply.program))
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

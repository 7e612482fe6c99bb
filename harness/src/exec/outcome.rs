//! What a supervisor saw of a trial. These are facts; [`crate::triage`] judges them.

use super::inspect::{Frame, PythonFrame};
use crate::plan::is_default;
use crate::plan::site::{SeenSite, Site};
use crate::plan::timing::Delay;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub end: End,
    /// Without the time that went into capturing stacks.
    pub elapsed: Duration,
    /// How many steps began, shutdown being the last. Unknown in a plain run of a script.
    pub begun: Option<usize>,
    /// Whether every thread and child was traced, so that no crash can have been missed.
    pub watched: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub concurrent: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub own_allocator: bool,
    /// Only what this supervisor has not reported before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<(Site, SeenSite)>,
    /// The pauses that were made. Left out when the trial passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fired: Vec<Delay>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<Crash>,
    /// Of every process, when the trial hung.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<Thread>,
    /// Left out when the trial passed.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Output,
    /// What was opened for reading and never for writing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<Import>,
    /// The files that held code when a process ended. Only a job's first few starts list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exit(i32),
    Signal(i32),
    Timeout,
    /// Every thread waits, with no time limit, for something that only another of them could do.
    Deadlock,
    /// It passed the cap on memory, or the kernel killed it for want of memory.
    OutOfMemory,
    Paused {
        pid: i32,
    },
    Void(Void),
}

impl Default for End {
    fn default() -> Self {
        Self::Exit(0)
    }
}

/// Why a trial proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Void {
    Cancelled,
    /// It failed after an instrument had changed more than its timing.
    Disturbed,
    /// The plan put an allocator in front of code that frees past it.
    OwnAllocator,
    /// It ran out of memory, which the plan's allocator may have taken.
    Inflated,
    /// The target ended before that step, or has threads or children there that a fork would lose.
    Unforkable,
    SnapshotLost,
    SupervisorLost,
}

/// A fatal signal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub signal: i32,
    /// Where the processor faulted. A signal that was sent has none.
    pub address: Option<u64>,
    pub in_child: bool,
    /// The one that got the signal comes first. Empty when the process was not traced.
    pub threads: Vec<Thread>,
    pub heap: Option<HeapFault>,
    /// The last block that the shim's heap watched.
    pub last_watched: Option<BlockOrigin>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub id: i32,
    /// Equals `id` for a main thread.
    pub process: i32,
    /// Innermost first.
    pub frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub python: Vec<PythonFrame>,
    /// The owner of the mutex that it waits for. After a fork, that thread may no longer exist.
    #[serde(skip_serializing_if = "is_default")]
    pub waits_for: Option<i32>,
}

/// Misuse of a block that the shim's heap watched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapFault {
    pub misuse: Misuse,
    /// Whether it was caught in the act. Otherwise only the damage was found, later.
    pub exact: bool,
    /// Of the byte, from the block's start.
    pub offset: i64,
    pub block: BlockOrigin,
    pub freed: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Misuse {
    UseAfterFree,
    HeapOverflow,
    DoubleFree,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockOrigin {
    pub size: u64,
    /// A whole stack for a block with guard pages, and otherwise the caller alone.
    pub allocated: Vec<Frame>,
}

/// The start and the end of each stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// The first line that `--fail-on` matched.
    pub matched: Option<String>,
    /// Whether `--ignore` matched a line.
    pub ignored: bool,
}

/// A module whose import began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    pub name: String,
    pub importer: String,
    /// In the importer.
    pub line: u32,
    pub origin: String,
}

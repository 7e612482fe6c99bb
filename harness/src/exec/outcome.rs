//! What a supervisor saw of a trial. These are facts; [`crate::triage`] judges them.

use super::inspect::{Frame, PythonFrame};
use super::trace::Trace;
use crate::plan::gc::Collection;
use crate::plan::site::{Role, SeenSite, Site};
use crate::plan::timing::{Course, Delay, Switch};
use crate::plan::{Facility, is_default};
use crate::target::suite::TestRun;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub end: End,
    /// How long the trial ran, without the time that went into capturing stacks.
    pub elapsed: Duration,
    /// How many steps began, counting shutdown as the last. It is unknown for a command, and for a script
    /// that ran without the agent.
    pub begun: Option<usize>,
    /// Whether every thread and child was traced, so that no crash can have been missed.
    pub watched: bool,
    /// Whether the trial had a second thread or process.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrent: bool,
    /// Whether it was seen to have more than two at once.
    #[serde(skip_serializing_if = "is_default")]
    pub crowded: bool,
    /// Whether the target brings its own allocator, or frees memory without going through a preloaded one.
    #[serde(skip_serializing_if = "is_default")]
    pub own_allocator: bool,
    /// The places at which a thread could be paused. A supervisor leaves out those that it has reported
    /// before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<(Site, SeenSite)>,
    /// The pauses that were made. Left out when the trial passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fired: Vec<Delay>,
    /// The switches that the scheduler made, unless the trial passed or they were too many.
    #[serde(skip_serializing_if = "is_default")]
    pub switches: Option<Vec<Switch>>,
    /// What a guided search among schedules did.
    #[serde(skip_serializing_if = "is_default")]
    pub course: Option<Course>,
    /// The collections that the agent made. Left out when the trial passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<Collection>,
    /// What the trial was seen to use. Only a scouting run looks for all of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<Facility>,
    /// If the request had a focus: how many occasions the shim had to intervene, and what was observed.
    #[serde(skip_serializing_if = "is_default")]
    pub occasions: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<Observation>,
    /// Whether the trial was too long, or too much ruled by the clock, for its schedule to hold.
    #[serde(skip_serializing_if = "is_default")]
    pub outran_scheduler: bool,
    /// If the request asked for it.
    #[serde(skip_serializing_if = "is_default")]
    pub trace: Trace,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<Crash>,
    /// The threads of every process, if the trial hung.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<Thread>,
    /// What the trial printed. It is left out when the trial passed.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Output,
    /// The files that were opened for reading and never for writing, if the request asked for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    /// With those, every path that the trial opened, looked at or tried to create.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub named: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imports: Vec<Import>,
    /// The files that held code when a process ended. Only a job's first few starts list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
    /// The tests of a suite that began, in that order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestRun>,
    /// In words, if the request asked for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leaks: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub listing: String,
}

impl Outcome {
    /// That of a request that ran no trial.
    pub(super) fn bare(end: End) -> Self {
        Self { end, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exit(i32),
    Signal(i32),
    /// It took too long, or was sure to since a thread [spins](Thread::spins).
    Timeout,
    /// Every thread waits, with no time limit, for something that only another of them could do.
    Deadlock,
    /// The trial exceeded the cap on memory, or the kernel killed it for lack of memory.
    OutOfMemory,
    /// The process is still alive, as a snapshot or for a debugger.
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
    /// The host stopped the trial, or the request ran none.
    Cancelled,
    /// The trial failed after the tracer or the shim had changed more than its timing.
    Disturbed,
    /// The trial failed after the scheduler had held its threads back for longer than a program must allow for.
    HeldBack,
    /// The plan replaced the allocator, but the target has code that calls the original directly.
    OwnAllocator,
    /// The trial ran out of memory, and the plan's allocator settings may be what used it up.
    Inflated,
    /// No snapshot can be taken at that step: the target ended before it, or has threads or children there
    /// that a fork would lose.
    Unforkable,
    /// The snapshot to fork from no longer exists.
    SnapshotLost,
    /// The supervisor died during the trial.
    SupervisorLost,
}

/// One occurrence of a request's [topic](super::Topic).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// For a topic that has several sorts of them, which.
    pub sort: String,
    /// The file, the function or the types that it concerns.
    pub name: String,
    /// Such as the bytes that were transferred and those that were asked for.
    pub amounts: [u64; 2],
    pub thread: Thread,
}

/// A fatal signal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub signal: i32,
    /// Where the processor faulted. A signal that was sent has none.
    pub address: Option<u64>,
    /// A valid pointer in the thread's registers or stack, whose lower half alone gives about that address.
    pub uncut: Option<u64>,
    pub in_child: bool,
    /// The process's threads, beginning with the one that got the signal. It is empty if the process was
    /// not traced.
    pub threads: Vec<Thread>,
    pub heap: Option<HeapFault>,
    /// The last block that the shim's heap watched.
    pub last_watched: Option<BlockOrigin>,
}

/// Whether an address could have been held in 32 bits, and is not merely near to null.
pub fn is_narrow(address: u64) -> bool {
    const NEAR_NULL: u32 = 1 << 16;
    [0, u32::MAX].contains(&((address >> 32) as u32)) && (address as i32).unsigned_abs() >= NEAR_NULL
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub id: i32,
    /// The ID of its process, which equals `id` for a main thread.
    pub process: i32,
    /// Its native stack, with the innermost frame first.
    pub frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub python: Vec<PythonFrame>,
    /// The owner of the mutex that it waits for. After a fork, that thread may no longer exist.
    #[serde(skip_serializing_if = "is_default")]
    pub waits_for: Option<i32>,
    /// Whether it was shown to be in a loop that it can never leave.
    #[serde(skip_serializing_if = "is_default")]
    pub spins: bool,
}

impl Thread {
    pub fn role(&self) -> Role {
        if self.id == self.process { Role::Main } else { Role::Spawned }
    }

    /// Its ID, where that is known, and whether it is a main thread.
    pub fn label(&self) -> String {
        match self.id {
            id if id == self.process => format!("{id} (main)"),
            0 => "(spawned)".into(),
            id => id.to_string(),
        }
    }

    /// Whether it is running the exit handlers, or has run them.
    pub fn is_exiting(&self) -> bool {
        self.frames
            .iter()
            .any(|frame| matches!(frame.function.as_deref(), Some("exit" | "__run_exit_handlers")))
    }
}

/// Misuse of a block that the shim's heap watched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapFault {
    pub misuse: Misuse,
    /// Whether the stack is that of the faulty access itself. Otherwise only the damage was found, at some
    /// later time.
    pub exact: bool,
    /// The offset of the misused byte from the start of the block.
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
    /// Where the block was allocated: a whole stack if it has guard pages, and otherwise only the
    /// allocator's caller.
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
    /// The line of the import statement in the importing module.
    pub line: u32,
    pub origin: String,
}

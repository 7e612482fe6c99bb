//! Runs plans as real processes.
//!
//! The host process only talks to supervisors, one for each job. So it keeps its own signal
//! handlers and children, and can be a test or a fuzzer as well as the command line.
#![allow(unsafe_code)]

mod baseline;
mod channel;
mod clock;
pub mod emulator;
pub mod inspect;
mod listing;
mod loader;
mod outcome;
mod pool;
mod portable;
pub mod recipe;
mod request;
mod role;
mod supervisor;
pub mod system;
mod trace;
mod variant;

pub use baseline::{Before, Change};
pub use clock::now;
pub use listing::Lister;
pub use outcome::{
    BlockOrigin, Crash, End, HeapFault, Import, Misuse, Observation, Outcome, Output, Thread, Void, is_narrow,
};
pub use pool::Pool;
pub use portable::allows_execution;
pub use request::{Focus, Instruments, Mode, Probe, Request, Topic, Use};
pub use trace::{Act, Event, Trace};
pub use variant::{Swap, Variant};

use crate::plan::alloc::Allocator;
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Runs one request at a time on each of its jobs.
pub trait Executor {
    fn jobs(&self) -> usize;

    fn abilities(&self) -> Abilities;

    /// Checks that this machine can run a variant, before a trial depends on it. Every job must be idle.
    fn admit(&mut self, variant: &Arc<Variant>) -> Result<(), ExecError>;

    /// What is no longer as it was when a trial first ran in the variant's folder, there and in the temporary folders.
    fn changes(&self, variant: &Variant) -> Vec<Change>;

    /// Whether anything has been created or removed in that folder since, if only for a moment.
    fn was_written_to(&self, variant: &Variant) -> bool;

    /// Prepares for isolated requests, which will see none of the changes so far. Every job must be idle.
    fn isolate(&mut self, variant: &Arc<Variant>) -> Result<(), ExecError>;

    /// The job must be idle.
    fn submit(&mut self, job: usize, request: &Request) -> Result<(), ExecError>;

    /// Ends the job's trial early. Its outcome still arrives through [`Self::wait`].
    fn stop(&mut self, job: usize, how: Stop);

    /// The next outcome and its job, unless `patience` runs out or a signal arrives first.
    fn wait(&mut self, patience: Duration) -> Result<Option<(usize, Outcome)>, ExecError>;

    /// A steady clock.
    fn now(&self) -> Duration;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// It has taken too long: capture its stacks.
    Expire,
    Cancel,
}

/// What the portable back end lacks, and what more it lacks without the shim.
pub const NEEDS_TRACING: &str = "native stacks, the scheduler, pauses between instructions, layouts that replay, \
    isolation and the cap on memory";
pub const NEEDS_PRELOADING: &str =
    "forks of native programs, the watched heap, delays at calls, `io` and `random`";

/// What this machine allows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Abilities {
    /// Whether the back end is the tracing one, and not the portable one.
    pub trace: bool,
    pub preload: bool,
    /// Whether a deadlock is known without waiting for the timeout.
    pub tells_deadlocks: bool,
    pub fix_layout: bool,
    pub allocators: Vec<Allocator>,
    /// The minor version, or zero where there is no glibc.
    pub glibc: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("cannot reach a supervisor process: {0}")]
    Io(#[from] io::Error),
    /// In the supervisor's own words.
    #[error("{0}")]
    Refused(String),
}

/// Whether a trial has loaded this file only because stressrun preloads it.
pub fn is_preloaded(path: &str) -> bool {
    path.starts_with("/proc/") || path.ends_with("/stressrun-shim") || path.ends_with("/stressrun-witness")
}

/// Feeds arbitrary text to each parser whose input a target can influence. None may panic.
#[cfg(any(fuzzing, test))]
pub fn fuzz_text(text: &str) {
    supervisor::fuzz_text(text);
    portable::fuzz_text(text);
    <system::Native as system::System>::fuzz_text(text);
}

/// The same for each binary format.
#[cfg(any(fuzzing, test))]
pub fn fuzz_bytes(data: &[u8]) {
    inspect::fuzz(data);
    <system::Native as system::System>::fuzz(data);
}

//! Finds, measures and shrinks crashes that come and go.
//!
//! Describe a [`Target`], run it, and assert on the [`Report`]:
//!
//! ```
//! let report = stressrun::Target::command(["sh", "-c", "exit 0"]).iters(50).run()?;
//! report.assert_passes();
//! assert_eq!(report.trials(), 50);
//! # Ok::<(), stressrun::Error>(())
//! ```
//!
//! [`check`] runs saved cases as a suite, and a [`Runner`] runs the plans that a fuzzer or a property
//! test chooses.
//!
//! Trials run under helper processes, which are the calling program started again: this library takes
//! over before their `main`. So nothing has to be installed, and the caller keeps its own signal handlers
//! and children. The library must be linked into the program itself, and not into a plugin.
#![warn(missing_docs)]

// Data flows down this list, and no module uses one below it.
#[path = "../shim/control.rs"]
mod control;

mod arch;

mod target;

mod plan;

mod exec;

mod triage;

mod stats;

mod engine;

mod findings;

mod confirm;

mod hunt;

mod minimize;

mod fingerprint;

mod diagnose;

mod results;

mod store;

mod answer;

mod commands;

mod report;

mod api;

#[doc(hidden)]
pub mod cli;

#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;

#[cfg(feature = "internal-benchmarks")]
#[doc(hidden)]
pub mod workloads;

#[cfg(any(feature = "internal-benchmarks", test))]
mod simulated;

pub use api::{Error, Factor, Finding, Plan, Rate, Report, Runner, Suite, Target, Trial, check};

//! Finds, measures and shrinks crashes that come and go.

// Data flows down this list, and no module uses one below it.
#[path = "../shim/board.rs"]
mod board;

mod target;

mod plan;

mod exec;

mod triage;

mod stats;

mod search;

mod explain;

mod store;

mod session;

mod report;

#[doc(hidden)]
pub mod cli;

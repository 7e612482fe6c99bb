//! Finds, measures and shrinks crashes that come and go.

mod exec;
mod target;

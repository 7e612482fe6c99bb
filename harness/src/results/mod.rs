//! The result of a run, as plain values that are printed, stored and merged.

pub mod describe;
pub mod merged;
mod rate;
pub mod shard;
pub mod summary;

/// The version that every stored file and every printed JSON object carries.
pub const FORMAT: u32 = 1;

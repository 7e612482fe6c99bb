//! What the summary of a merged run holds beyond that of a single one.

use super::rate::Rate;
use super::shard::Slot;
use crate::fingerprint::Fingerprint;
use crate::stats::Tally;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Merged {
    /// Those that were counted.
    pub runs: Vec<MergedRun>,
    /// The folders that were not, since they repeat one that was.
    pub repeated: Vec<PathBuf>,
    pub missing: Vec<Slot>,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergedRun {
    pub shard: Option<Slot>,
    pub seed: u64,
    pub trials: u64,
    /// Its place in `machines`.
    pub machine: usize,
}

/// The runs that share a fingerprint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// A run that is no shard goes by its folder's name.
    pub hosts: Vec<String>,
    pub trials: u64,
    pub as_written: Rate,
    /// From the first machine, the likeliest to matter first.
    pub differences: Vec<String>,
    pub fingerprint: Option<Fingerprint>,
}

/// How one finding fared on each machine, where there are several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    /// In the order of `machines`.
    pub machines: Vec<Sighting>,
    /// The hosts that it failed on, if its absence from all others is more than chance.
    pub only_on: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sighting {
    pub count: u64,
    pub as_written: Tally,
    /// The fresh starts whose factors were drawn independently.
    pub varied: Tally,
}

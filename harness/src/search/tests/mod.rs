//! The search, run against simulated targets whose true behaviour is known.
//!
//! Every test is seeded and the clock is simulated, so none can fail by chance.

mod hunting;
mod shrinking;

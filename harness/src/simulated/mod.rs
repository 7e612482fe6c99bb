//! The policies, run against simulated targets whose true behaviour is known.
//!
//! Every test is seeded and the clock is simulated, so none can fail by chance.

#[cfg(test)]
mod engine;
#[cfg(test)]
mod hunting;
#[cfg(test)]
mod shrinking;

use crate::engine::Engine;
use crate::hunt::{Hunt, Limits};

pub fn iters(iters: u64) -> Limits {
    Limits { iters: Some(iters), ..Limits::default() }
}

pub fn hunt(engine: &mut Engine, limits: Limits) -> Hunt {
    let mut hunt = Hunt::new(engine, limits);
    hunt.run(engine).expect("a simulation runs to its end");
    hunt
}

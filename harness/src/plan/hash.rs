//! The `hash` factor: Python's hash seed, which a plain run draws afresh each time.

use super::{Family, Knob, Plan, Rng, Space};
use rand::RngExt;

pub const VARIABLE: &str = "PYTHONHASHSEED";

pub struct HashKnob;

impl Knob for HashKnob {
    fn name(&self) -> &'static str {
        "hash"
    }

    fn weight(&self, space: &Space) -> f64 {
        // A program may rely on a seed that its user has fixed.
        let fixed = std::env::var(VARIABLE).is_ok_and(|seed| seed.parse::<u32>().is_ok())
            || space.env.iter().any(|(name, _)| name == VARIABLE);
        match space.family {
            _ if fixed => 0.0,
            Family::Script => 0.6,
            // It may well run Python.
            Family::Command => 0.3,
            Family::Libraries => 0.0,
        }
    }

    fn is_on(&self, plan: &Plan) -> bool {
        plan.hash.is_some()
    }

    fn clear(&self, plan: &mut Plan) {
        plan.hash = None;
    }

    fn sample(&self, plan: &mut Plan, _: &Space, rng: &mut Rng) {
        plan.hash = Some(rng.random_range(0..1_000_000));
    }

    fn describe(&self, plan: &Plan, _: &Space) -> Vec<String> {
        plan.hash.iter().map(|seed| format!("{VARIABLE}={seed}")).collect()
    }
}

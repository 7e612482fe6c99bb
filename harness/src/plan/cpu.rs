//! The `cpu` factor: the emulated processor models that the user listed.

use super::{Knob, Plan, Rng, Space};
use rand::seq::IndexedRandom;

pub struct CpuKnob;

/// Under the emulator there is no shim, and a tracer would pause the emulator's own code.
pub fn drop_what_cannot_be_emulated(plan: &mut Plan) {
    if plan.cpu.is_some() {
        (plan.alloc.heap, plan.alloc.allocator, plan.timing, plan.onset) = Default::default();
    }
}

impl Knob for CpuKnob {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn weight(&self, space: &Space) -> f64 {
        if space.cpus.is_empty() { 0.0 } else { 0.5 }
    }

    fn is_on(&self, plan: &Plan) -> bool {
        plan.cpu.is_some()
    }

    fn clear(&self, plan: &mut Plan) {
        plan.cpu = None;
    }

    fn sample(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        plan.cpu = space.cpus.choose(rng).cloned();
        drop_what_cannot_be_emulated(plan);
    }

    fn describe(&self, plan: &Plan, _: &Space) -> Vec<String> {
        plan.cpu.iter().map(|model| format!("an emulated {model} CPU")).collect()
    }
}

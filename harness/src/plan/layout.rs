//! The `layout` factor: addresses that vary from plan to plan, yet replay exactly.
//!
//! With the factor off the kernel randomizes addresses, as in a plain run. With it on that is
//! turned off, and seeded offsets take its place.

use super::{Knob, Plan, Rng, Space, is_default};
use rand::RngExt;
use serde::{Deserialize, Serialize};

/// The stack offset is made of padding in the environment, which every `exec` copies.
pub const MAX_STACK_OFFSET: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// In pages: how far down all mappings move, the first libraries included.
    #[serde(skip_serializing_if = "is_default")]
    pub base: u32,
    /// In pages: a gap between the first libraries and later mappings.
    #[serde(skip_serializing_if = "is_default")]
    pub gap: u32,
    /// In bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub heap: u32,
    /// In bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub stack: u32,
}

pub struct LayoutKnob;

impl Knob for LayoutKnob {
    fn name(&self) -> &'static str {
        "layout"
    }

    fn weight(&self, space: &Space) -> f64 {
        if space.can_fix_layout { 0.6 } else { 0.0 }
    }

    fn is_on(&self, plan: &Plan) -> bool {
        plan.layout.is_some()
    }

    fn clear(&self, plan: &mut Plan) {
        plan.layout = None;
    }

    fn sample(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        let mut layout = Layout::default();
        if rng.random_bool(0.95) {
            layout.stack = rng.random_range(0..MAX_STACK_OFFSET) & !15;
            if space.can_trace {
                // As many bits as the kernel randomizes.
                layout.base = rng.random_range(0..1 << 28);
            }
            if space.can_preload {
                layout.gap = super::log_uniform(1, 1 << 14, rng);
                layout.heap = rng.random_range(0..1 << 25) & !15;
            }
        }
        plan.layout = Some(layout);
    }

    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        let Some(layout) = plan.layout else { return Vec::new() };
        let simpler = [
            Layout::default(),
            Layout { gap: 0, ..layout },
            Layout { heap: 0, ..layout },
            Layout { base: 0, ..layout },
            Layout { stack: 0, ..layout },
        ];
        simpler.map(|layout| plan.changed(|plan| plan.layout = Some(layout))).into()
    }

    fn describe(&self, plan: &Plan, _: &Space) -> Vec<String> {
        let Some(layout) = plan.layout else { return Vec::new() };
        let offsets = [
            ("mappings", u64::from(layout.base) << 12),
            ("later mappings", u64::from(layout.gap) << 12),
            ("the heap", layout.heap.into()),
            ("the stack", layout.stack.into()),
        ];
        let moved = offsets.iter().filter(|(_, bytes)| *bytes != 0);
        let moved: String = moved.map(|(what, bytes)| format!(", {what} moved by {bytes:#x}")).collect();
        vec![format!("address randomization off{moved}")]
    }
}

//! The `alloc` factor: the settings of glibc's and Python's allocators, and the shim's heap.

use super::heap::Heap;
use super::{Family, Knob, Plan, Rng, Space, is_default, pick};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alloc {
    #[serde(skip_serializing_if = "is_default")]
    pub python: Option<PythonMalloc>,
    #[serde(skip_serializing_if = "is_default")]
    pub allocator: Option<Allocator>,
    /// Seeds a pattern of allocations before `main` and between steps.
    #[serde(skip_serializing_if = "is_default")]
    pub jitter: Option<u32>,
    /// By their names under `glibc.malloc`.
    #[serde(skip_serializing_if = "is_default")]
    pub tunables: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub heap: Option<Heap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PythonMalloc {
    Malloc,
    Debug,
    MallocDebug,
}

impl PythonMalloc {
    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Debug => "debug",
            Self::MallocDebug => "malloc_debug",
        }
    }
}

/// A library that is preloaded in place of glibc's allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Allocator {
    /// glibc's own, with `MALLOC_CHECK_`.
    Checking,
    Jemalloc,
    Tcmalloc,
}

impl Allocator {
    pub const ALL: [Self; 3] = [Self::Checking, Self::Jemalloc, Self::Tcmalloc];

    pub fn library(self) -> &'static str {
        match self {
            Self::Checking => "libc_malloc_debug.so.0",
            Self::Jemalloc => "libjemalloc.so.2",
            Self::Tcmalloc => "libtcmalloc_minimal.so.4",
        }
    }
}

impl Alloc {
    /// What is added to `GLIBC_TUNABLES`.
    pub fn glibc_tunables(&self) -> Option<String> {
        let check = (self.allocator == Some(Allocator::Checking)).then_some(("check", 3));
        let tunables = self.tunables.iter().map(|(name, value)| (name.as_str(), *value)).chain(check);
        let tunables: Vec<_> = tunables.map(|(name, value)| format!("glibc.malloc.{name}={value}")).collect();
        (!tunables.is_empty()).then(|| tunables.join(":"))
    }

    fn sample_tunables(&mut self, space: &Space, rng: &mut Rng) {
        let mut set = |name: &str, value: u32| self.tunables.insert(name.into(), value);
        if rng.random_bool(0.6) {
            set("perturb", pick(&[165, 165, 90, 255, 1], rng));
        }
        // The per-thread cache and the fast bins each let a double free pass, so they go together.
        match rng.random_range(0..6) {
            0 | 1 => _ = (set("tcache_count", 0), set("mxfast", 0)),
            2 => _ = set("tcache_count", pick(&[0, 1, 1000, 1000], rng).min(space.deepest_tcache())),
            _ => {}
        }
        if rng.random_bool(0.15) {
            set("mmap_threshold", pick(&[4096, 16_384, 1 << 24], rng));
            // glibc's own bound is above `vm.max_map_count`, where new threads and libraries would fail.
            set("mmap_max", 16_384);
        }
        if rng.random_bool(0.15) {
            set("arena_max", 1);
        }
    }
}

pub struct AllocKnob;

impl Knob for AllocKnob {
    fn name(&self) -> &'static str {
        "alloc"
    }

    fn weight(&self, _: &Space) -> f64 {
        0.55
    }

    fn is_on(&self, plan: &Plan) -> bool {
        !is_default(&plan.alloc)
    }

    fn clear(&self, plan: &mut Plan) {
        plan.alloc = Alloc::default();
    }

    fn sample(&self, plan: &mut Plan, space: &Space, rng: &mut Rng) {
        let mut alloc = Alloc::default();
        if space.can_watch_heap() && rng.random_bool(0.5) {
            alloc.heap = Some(Heap::sample(rng));
        } else {
            alloc.sample_tunables(space, rng);
            if space.can_watch_heap() && rng.random_bool(0.25) {
                // The other allocators bring libstdc++ with them, which changes what imports bind to.
                let fits = |allocator: &&Allocator| {
                    **allocator == Allocator::Checking || space.family == Family::Command
                };
                alloc.allocator = space.allocators.choose(rng).filter(fits).copied();
            }
        }
        if space.family != Family::Libraries && rng.random_bool(0.6) {
            use PythonMalloc::*;
            // Python's own checks pad each block, which would keep an overrun from the guard page.
            let modes: &[_] =
                if alloc.heap.is_some() { &[Malloc] } else { &[Malloc, Malloc, Debug, Debug, MallocDebug] };
            alloc.python = Some(pick(modes, rng));
        }
        if (space.can_preload || space.has_agent()) && rng.random_bool(0.25) {
            alloc.jitter = Some(rng.random_range(1..1_000_000));
        }
        plan.alloc = alloc;
    }

    fn sample_fork(&self, plan: &mut Plan, _: usize, space: &Space, rng: &mut Rng) {
        if space.can_watch_heap() && plan.alloc.allocator.is_none() && rng.random_bool(0.6) {
            plan.alloc.heap = Some(Heap::sample(rng));
        }
    }

    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        let Alloc { python, tunables, heap, .. } = &plan.alloc;
        let with = |alloc: Alloc| plan.changed(|plan| plan.alloc = alloc);
        let less = |change: &dyn Fn(&mut Alloc)| plan.changed(|plan| change(&mut plan.alloc));
        let mut plans = vec![
            with(Alloc { heap: *heap, ..Alloc::default() }),
            with(Alloc { python: *python, ..Alloc::default() }),
            less(&|alloc| alloc.jitter = None),
            less(&|alloc| alloc.heap = None),
            less(&|alloc| alloc.allocator = None),
            less(&|alloc| alloc.python = None),
            less(&|alloc| alloc.tunables.clear()),
        ];
        plans.extend(tunables.keys().map(|name| less(&|alloc| _ = alloc.tunables.remove(name))));
        plans.extend(heap.iter().flat_map(Heap::simpler).map(|heap| less(&|alloc| alloc.heap = Some(heap))));
        plans
    }

    fn describe(&self, plan: &Plan, _: &Space) -> Vec<String> {
        let alloc = &plan.alloc;
        let mut phrases = alloc.heap.as_ref().map(Heap::describe).unwrap_or_default();
        phrases.extend(alloc.python.map(|mode| format!("PYTHONMALLOC={}", mode.name())));
        phrases.extend(alloc.allocator.map(|allocator| format!("LD_PRELOAD={}", allocator.library())));
        phrases.extend(alloc.glibc_tunables().map(|tunables| format!("GLIBC_TUNABLES={tunables}")));
        phrases.extend(alloc.jitter.map(|seed| format!("other allocations between steps (pattern {seed})")));
        phrases
    }
}

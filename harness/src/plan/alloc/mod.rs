//! The `alloc` factor: the settings of glibc's and Python's allocators, and the shim's heap.

mod heap;

pub use super::capabilities::Allocator;
pub use heap::{Guard, Heap, Sample};

use super::timing::Aims;
use super::{Definition, Domain, Family, Needs, Plan, Rng, is_default, pick};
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
    pub fn has_debug_hooks(self) -> bool {
        self != Self::Malloc
    }

    fn suits(self, domain: &Domain) -> bool {
        (domain.python_takes_malloc || self == Self::Debug)
            && (domain.can.python_debug || !self.has_debug_hooks())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Debug => "debug",
            Self::MallocDebug => "malloc_debug",
        }
    }
}

impl Alloc {
    /// Settings that a correct program bears and that bring out different heap bugs, in turn. An
    /// experiment runs through them, so that a change which only moves the heap does not pass for a cure.
    pub fn harsh(number: usize, domain: &Domain) -> Self {
        let tunables =
            |pairs: &[(&str, u32)]| pairs.iter().map(|&(name, value)| (name.into(), value)).collect();
        let python = domain.python_takes_malloc.then_some(PythonMalloc::Malloc);
        let debug =
            Some(PythonMalloc::Debug).filter(|it| domain.family != Family::Libraries && it.suits(domain));
        let tunables = match number % 4 {
            0 => tunables(&[("perturb", 165)]),
            1 => tunables(&[("perturb", 90), ("tcache_count", 0), ("mxfast", 0)]),
            2 => return Self { python: debug, jitter: Some(number as u32), ..Self::default() },
            // The deepest cache that every glibc bears.
            _ => tunables(&[("tcache_count", 127)]),
        };
        Self { python, tunables, ..Self::default() }
    }

    /// Whether it fills or guards blocks, as opposed to only moving them.
    pub fn spoils_blocks(&self) -> bool {
        let is_debugging = self.python.is_some_and(PythonMalloc::has_debug_hooks);
        self.heap.is_some() || self.tunables.contains_key("perturb") || is_debugging
    }

    /// What is added to `GLIBC_TUNABLES`.
    pub fn glibc_tunables(&self) -> Option<String> {
        let check = (self.allocator == Some(Allocator::Checking)).then_some(("check", 3));
        let tunables = self.tunables.iter().map(|(name, value)| (name.as_str(), *value)).chain(check);
        let tunables: Vec<_> = tunables.map(|(name, value)| format!("glibc.malloc.{name}={value}")).collect();
        (!tunables.is_empty()).then(|| tunables.join(":"))
    }

    fn sample_tunables(&mut self, domain: &Domain, rng: &mut Rng) {
        let mut set = |name: &str, value: u32| self.tunables.insert(name.into(), value);
        if rng.random_bool(0.6) {
            set("perturb", pick(&[165, 165, 90, 255, 1], rng));
        }
        // The per-thread cache and the fast bins each let a double free pass, so they go together.
        match rng.random_range(0..6) {
            0 | 1 => _ = (set("tcache_count", 0), set("mxfast", 0)),
            2 => _ = set("tcache_count", pick(&[0, 1, 1000, 1000], rng).min(domain.can.deepest_tcache())),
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

pub struct AllocFactor;

impl Definition for AllocFactor {
    fn weight(&self, _: &Domain) -> f64 {
        0.55
    }

    fn sample(&self, plan: &mut Plan, domain: &Domain, rng: &mut Rng) {
        let mut alloc = Alloc::default();
        if domain.can_watch_heap() && rng.random_bool(0.5) {
            alloc.heap = Some(Heap::sample(rng));
        } else if domain.can.glibc > 0 {
            alloc.sample_tunables(domain, rng);
            if domain.can_watch_heap() && rng.random_bool(0.25) {
                // The other allocators bring libstdc++ with them, which changes what imports bind to.
                let fits = |allocator: &&Allocator| {
                    **allocator == Allocator::Checking || domain.family == Family::Command
                };
                alloc.allocator = domain.can.allocators.choose(rng).filter(fits).copied();
            }
        }
        if domain.family != Family::Libraries && rng.random_bool(0.6) {
            use PythonMalloc::*;
            // Python's own checks pad each block, which would keep an overrun from the guard page.
            let modes: &[_] =
                if alloc.heap.is_some() { &[Malloc] } else { &[Malloc, Malloc, Debug, Debug, MallocDebug] };
            alloc.python = Some(pick(modes, rng)).filter(|mode| mode.suits(domain));
        }
        if (domain.can.preload || domain.has_agent()) && rng.random_bool(0.25) {
            alloc.jitter = Some(rng.random_range(1..1_000_000));
        }
        plan.alloc = alloc;
    }

    fn sample_fork(&self, plan: &mut Plan, _: usize, domain: &Domain, rng: &mut Rng) {
        if domain.can_watch_heap() && plan.alloc.allocator.is_none() && rng.random_bool(0.6) {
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

    fn variables(&self, plan: &Plan) -> Vec<(String, String)> {
        plan.alloc.python.iter().map(|mode| ("PYTHONMALLOC".into(), mode.name().into())).collect()
    }

    fn additions(&self, plan: &Plan) -> Vec<(&'static str, String)> {
        let allocator = plan.alloc.allocator.map(|allocator| ("LD_PRELOAD", allocator.library().into()));
        let tunables = plan.alloc.glibc_tunables().map(|tunables| ("GLIBC_TUNABLES", tunables));
        allocator.into_iter().chain(tunables).collect()
    }

    fn needs(&self, plan: &Plan) -> Needs {
        let Alloc { heap, jitter, allocator, .. } = &plan.alloc;
        // Behind another allocator, the shim is there to notice a library that would free past it.
        let shim = heap.is_some() || jitter.is_some() || allocator.is_some();
        Needs { shim, agent: jitter.is_some(), tracer: heap.is_some() }
    }

    fn clear_late_part(&self, plan: &mut Plan) {
        plan.alloc.heap = None;
    }

    fn has_late_part(&self, plan: &Plan) -> bool {
        plan.alloc.heap.is_some()
    }

    fn is_allowed(&self, plan: &Plan, domain: &Domain) -> bool {
        let Alloc { heap, allocator, python, .. } = &plan.alloc;
        (domain.family == Family::Libraries || python.is_none_or(|mode| mode.suits(domain)))
            && (domain.can_watch_heap() || heap.is_none() && allocator.is_none())
            && allocator.is_none_or(|allocator| domain.can.allocators.contains(&allocator))
    }

    fn is_tied_to_build(&self, plan: &Plan) -> bool {
        plan.alloc.heap.is_some_and(|heap| heap.sites.bits > 0 || heap.sizes.bits > 0)
    }

    fn recast(&self, plan: &mut Plan, _: &Aims, _: &Domain, _: &mut Rng) {
        if let Some(heap) = &mut plan.alloc.heap {
            (heap.sites, heap.sizes) = Default::default();
            // Without a gap for alignment, watching every block would break correct code.
            heap.guard = heap.guard.map(|guard| if guard == Guard::Flush { Guard::After } else { guard });
        }
    }

    fn describe(&self, plan: &Plan, _: &Domain) -> Vec<String> {
        let alloc = &plan.alloc;
        let mut phrases = alloc.heap.as_ref().map(Heap::describe).unwrap_or_default();
        phrases.extend(alloc.python.map(|mode| format!("PYTHONMALLOC={}", mode.name())));
        phrases.extend(alloc.allocator.map(|allocator| format!("LD_PRELOAD={}", allocator.library())));
        phrases.extend(alloc.glibc_tunables().map(|tunables| format!("GLIBC_TUNABLES={tunables}")));
        phrases.extend(alloc.jitter.map(|seed| format!("other allocations between steps (pattern {seed})")));
        phrases
    }
}

//! The `gc` factor: when CPython's garbage collector runs, and for which generation.
//!
//! Low thresholds reach the allocations inside native code. But they collect garbage as soon as it is made, so
//! collections before chosen lines are needed too.

use super::site::Site;
use super::timing::Aims;
use super::{Definition, Domain, Facility, Family, Needs, Plan, Rng, is_default, log_uniform, pick};
use crate::target::Step;
use rand::RngExt;
use serde::{Deserialize, Serialize};

const OLDEST: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gc {
    /// For `gc.set_threshold`.
    #[serde(skip_serializing_if = "is_default")]
    pub thresholds: Option<[u16; 3]>,
    #[serde(skip_serializing_if = "is_default")]
    pub scatter: Option<Scatter>,
    #[serde(skip_serializing_if = "is_default")]
    pub collections: Vec<Collection>,
}

/// Collections before a seeded share of whatever lines the trial runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scatter {
    pub seed: u32,
    pub one_in: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collection {
    /// Counted from one. Without it, every visit collects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub visit: Option<u32>,
    pub generation: u8,
    pub site: Site,
}

impl Gc {
    pub fn traces_lines(&self) -> bool {
        self.scatter.is_some() || !self.collections.is_empty()
    }

    /// The same with exactly the collections that a trial logged, if it drew them at random.
    pub fn pinned(&self, made: &[Collection]) -> Option<Self> {
        (self.scatter.is_some() && !made.is_empty()).then(|| Self {
            scatter: None,
            collections: made.into(),
            ..*self
        })
    }
}

pub struct GcFactor;

impl Definition for GcFactor {
    /// Even with no garbage, a collection can trip over an extension's objects. A test runner always makes some.
    fn weight(&self, domain: &Domain) -> f64 {
        match domain.family {
            _ if !domain.has_agent() => 0.0,
            Family::Script if domain.uses(Facility::Garbage) => 0.3,
            Family::Script => 0.04,
            _ => 0.12,
        }
    }

    fn sample(&self, plan: &mut Plan, domain: &Domain, rng: &mut Rng) {
        plan.gc = if domain.can.pause_lines && rng.random_bool(0.75) {
            Gc {
                scatter: Some(Scatter { seed: rng.random(), one_in: log_uniform(4, 200, rng) }),
                ..Gc::default()
            }
        } else {
            let thresholds = [log_uniform(1, 100, rng) as u16, pick(&[1, 10], rng), pick(&[1, 10], rng)];
            Gc { thresholds: Some(thresholds), ..Gc::default() }
        };
    }

    fn sample_fork(&self, plan: &mut Plan, _: usize, domain: &Domain, rng: &mut Rng) {
        self.sample(plan, domain, rng);
    }

    /// A failure mostly follows the last collection. One on every visit of its line outlasts cuts to the loop around it.
    fn simpler(&self, plan: &Plan) -> Vec<Plan> {
        let all = &plan.gc.collections;
        let always = |it: &Collection| vec![Collection { visit: None, generation: OLDEST, ..it.clone() }];
        let mut lists: Vec<_> =
            all.last().into_iter().flat_map(|last| [always(last), vec![last.clone()]]).collect();
        let mut chunk = all.len() / 2;
        while chunk > 0 {
            let without = |at: usize| [&all[..at], &all[all.len().min(at + chunk)..]].concat();
            lists.extend((0..all.len()).step_by(chunk).map(without));
            chunk /= 2;
        }
        lists.into_iter().map(|list| plan.changed(|plan| plan.gc.collections = list)).collect()
    }

    fn describe(&self, plan: &Plan, domain: &Domain) -> Vec<String> {
        let listed = plan.gc.collections.iter().map(|Collection { visit, generation, site }| {
            let which =
                if *generation == OLDEST { String::new() } else { format!(" of generation {generation}") };
            format!("a garbage collection{which} {}", domain.describe_visit(site, *visit))
        });
        let scattered = plan.gc.scatter.map(|_| "garbage collections before some lines".into());
        let thresholds = plan
            .gc
            .thresholds
            .map(|[young, middle, old]| format!("gc.set_threshold({young}, {middle}, {old})"));
        listed.chain(scattered).chain(thresholds).collect()
    }

    fn needs(&self, plan: &Plan) -> Needs {
        Needs { agent: self.has_late_part(plan), ..Needs::default() }
    }

    fn clear_late_part(&self, plan: &mut Plan) {
        plan.gc = Gc::default();
    }

    fn has_late_part(&self, plan: &Plan) -> bool {
        !is_default(&plan.gc)
    }

    fn retain_lines(&self, plan: &mut Plan, keeps: &mut dyn FnMut(&mut Site) -> bool) {
        plan.gc.collections.retain_mut(|collection| keeps(&mut collection.site));
    }

    fn is_allowed(&self, plan: &Plan, domain: &Domain) -> bool {
        is_default(&plan.gc) || domain.has_agent() && (domain.can.pause_lines || !plan.gc.traces_lines())
    }

    fn validate(&self, plan: &Plan, _: &[Step]) -> Result<(), String> {
        if plan.gc.collections.iter().any(|it| it.generation > OLDEST) {
            return Err(format!("the plan collects a generation above {OLDEST}, which is the oldest"));
        }
        plan.gc
            .scatter
            .is_none_or(|it| it.one_in > 0)
            .then_some(())
            .ok_or("the plan's `one_in` must be at least 1".into())
    }

    fn is_tied_to_build(&self, plan: &Plan) -> bool {
        plan.gc.traces_lines()
    }

    fn recast(&self, plan: &mut Plan, _: &Aims, domain: &Domain, rng: &mut Rng) {
        self.sample(plan, domain, rng);
    }
}

//! Carries a plan over to another build of the target.
//!
//! A rebuild moves call sites and changes what lies where. A plan that names either would then run
//! without effect, and pass. So those parts are drawn again, as near to their old meaning as is known.

use super::heap::Guard;
use super::site::{Point, Site};
use super::timing::Delay;
use super::{Factor, Plan, Rng, Space};
use rand::seq::IndexedRandom;

impl Site {
    /// Whether its offset holds in one build only.
    pub fn is_in_code(&self) -> bool {
        !self.module.is_empty()
    }
}

impl Plan {
    /// Whether it has parts that mean something in one build only.
    pub fn is_tied_to_build(&self) -> bool {
        self.timing.delays.iter().any(|delay| delay.site.is_in_code())
            || self.timing.is_scattered()
            || self.layout.is_some()
            || self.alloc.heap.is_some_and(|heap| heap.sites.bits > 0 || heap.sizes.bits > 0)
    }

    /// Favours no build, not even the one that the plan was made for, so rates can be compared.
    pub fn recast(&self, space: &Space, rng: &mut Rng) -> Self {
        self.changed(|plan| {
            if plan.layout.is_some() {
                Factor::Layout.knob().sample(plan, space, rng);
            }
            if let Some(heap) = &mut plan.alloc.heap {
                (heap.sites, heap.sizes) = Default::default();
                // Without a gap for alignment, watching every block would break correct code.
                heap.guard = heap.guard.map(|guard| match guard {
                    Guard::Flush => Guard::After,
                    other => other,
                });
            }
            let moved = plan.timing.delays.iter().map(|delay| moved(delay, space, rng));
            match moved.collect::<Option<Vec<_>>>().filter(|_| !plan.timing.is_scattered()) {
                Some(delays) => plan.timing.delays = delays,
                None => Factor::Timing.knob().sample(plan, space, rng),
            }
        })
    }
}

/// The same pause at one of this build's sites of the same kind.
fn moved(delay: &Delay, space: &Space, rng: &mut Rng) -> Option<Delay> {
    let old = &delay.site;
    if !old.is_in_code() {
        return Some(delay.clone());
    }
    // Lines are learned only from failures, so the known ones are no fair sample.
    let is_alike =
        |site: &Site| site.point == old.point && site.thread == old.thread && old.point != Point::Line;
    let alike: Vec<_> = space.sites.iter().filter(|(site, _)| is_alike(site)).collect();
    // A wheel's libraries have a hash in their names.
    let stem = |site: &Site| site.module.split(['.', '-']).next().map(String::from);
    let has_module = alike.iter().any(|(site, _)| stem(site) == stem(old));
    let alike: Vec<_> =
        alike.into_iter().filter(|(site, _)| !has_module || stem(site) == stem(old)).collect();
    let (site, _) = alike.choose_weighted(rng, |(_, seen)| if seen.shared { 12 } else { 1 }).ok()?;
    Some(Delay { site: (*site).clone(), ..*delay })
}

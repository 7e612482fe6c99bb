//! Carries a pause over to another build of the target, in which its site has moved.

use super::Delay;
use crate::plan::site::{Point, Site};
use crate::plan::{Domain, Rng};
use rand::seq::IndexedRandom;

/// The same pause at one of this build's sites of the same kind.
pub fn moved(delay: &Delay, domain: &Domain, rng: &mut Rng) -> Option<Delay> {
    let old = &delay.site;
    if !old.is_in_code() {
        return Some(delay.clone());
    }
    // Lines are learned only from failures, so the known ones are no fair sample.
    let is_alike =
        |site: &Site| site.point == old.point && site.thread == old.thread && old.point != Point::Line;
    let alike: Vec<_> = domain.known.sites.iter().filter(|(site, _)| is_alike(site)).collect();
    // A wheel's libraries have a hash in their names.
    let stem = |site: &Site| site.module.split(['.', '-']).next().map(String::from);
    let has_module = alike.iter().any(|(site, _)| stem(site) == stem(old));
    let alike: Vec<_> =
        alike.into_iter().filter(|(site, _)| !has_module || stem(site) == stem(old)).collect();
    let (site, _) = alike.choose_weighted(rng, |(_, seen)| if seen.shared { 12 } else { 1 }).ok()?;
    Some(Delay { site: (*site).clone(), ..*delay })
}

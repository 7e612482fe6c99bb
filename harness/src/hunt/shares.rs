//! Keeps a factor whose forks are slow from taking the time of all the others.
//!
//! A fork may take a few milliseconds, and one collection of a large heap twenty times as long. Fresh starts are
//! left alone: no factor slows them that much, and theirs must be drawn independently.

use crate::plan::{Domain, Factor, Plan};
use std::collections::BTreeMap;
use std::time::Duration;

/// A factor's share of the time may be this many times the share of the plans that it asks for.
const LEEWAY: f64 = 2.0;

#[derive(Default)]
pub struct Shares {
    total: Duration,
    /// The time of the forks that had each factor on.
    spent: BTreeMap<Factor, Duration>,
}

impl Shares {
    pub fn charge(&mut self, plan: &Plan, cost: Duration) {
        self.total += cost;
        plan.factors().into_iter().for_each(|factor| *self.spent.entry(factor).or_default() += cost);
    }

    /// Whether the next fork may draw the factor.
    pub fn allows(&self, factor: Factor, domain: &Domain) -> bool {
        let share = LEEWAY * factor.definition().weight(domain);
        self.spent.get(&factor).is_none_or(|&spent| spent <= self.total.mul_f64(share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::simulation::{engine, pass, script};
    use crate::plan::Rng;
    use rand::SeedableRng;

    /// The share of the forks that have `gc`, and their share of the time, if each takes `times` as long as another.
    fn shares_of_gc(times: u32) -> (f64, f64) {
        const FORKS: u32 = 20_000;
        let engine = engine(script(2), &[Factor::Gc], 1, 1, |_| pass());
        let (domain, mut shares, mut rng, mut count) =
            (engine.domain(), Shares::default(), Rng::seed_from_u64(1), 0);
        for _ in 0..FORKS {
            let factors = domain.factors().filter(|&factor| shares.allows(factor, &domain));
            let plan = Plan::default().sample_fork(factors, 1, &domain, &mut rng);
            count += u32::from(plan.has(Factor::Gc));
            shares.charge(&plan, Duration::from_millis(10) * if plan.has(Factor::Gc) { times } else { 1 });
        }
        let weight = Factor::Gc.definition().weight(&domain);
        let time = shares.spent[&Factor::Gc].div_duration_f64(shares.total);
        (f64::from(count) / f64::from(FORKS) / weight, time / weight)
    }

    #[test]
    fn a_cheap_factor_keeps_its_share_of_the_forks_and_a_dear_one_a_share_of_the_time() {
        assert!((0.9..1.1).contains(&shares_of_gc(1).0));
        assert!((0.9..1.1).contains(&(shares_of_gc(15).1 / LEEWAY)));
    }
}

//! Guides a search by what earlier schedules have shown, for races that need more switches than chance will bring together.
//!
//! A *pairing* is an access together with the write that it follows. One that few schedules have shown means that the
//! threads have got into an unusual state, so the search goes back there and draws anew from that point on. This is
//! coverage of the reads-from relation.

use super::Switch;
use crate::plan::Rng;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each draw looks at all of them.
const MAX_LEADS: usize = 2000;
/// Half of the searches turn off up to this many choices before the pairing, to reach it in another way.
const MAX_STEPS_BACK: u32 = 16;

/// What one search did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Course {
    /// Each switch, with the number of choices before it.
    pub switches: Vec<(u32, Switch)>,
    /// By a hash of each pairing, how many choices it took to bring it about.
    pub pairings: Vec<(u64, u32)>,
}

#[derive(Clone, Debug)]
struct Lead {
    /// How many searches have shown the pairing.
    seen: u32,
    /// The fewest choices that have led to it, and the switches of that search.
    choices: u32,
    switches: Arc<[(u32, Switch)]>,
}

#[derive(Clone, Debug, Default)]
pub struct Leads(BTreeMap<u64, Lead>);

impl Leads {
    pub fn add(&mut self, course: &Course) {
        let switches: Arc<[_]> = course.switches.as_slice().into();
        for &(pairing, choices) in &course.pairings {
            let new = Lead { seen: 1, choices, switches: switches.clone() };
            if let Some(lead) = self.0.get_mut(&pairing) {
                let seen = lead.seen + 1;
                if choices <= lead.choices {
                    *lead = new;
                }
                lead.seen = seen;
            } else if self.0.len() < MAX_LEADS {
                self.0.insert(pairing, new);
            }
        }
    }

    /// The start of a schedule: how many choices it has, and the switches among them.
    ///
    /// An early lead counts for more, since the program then has more left to do that could go wrong.
    pub(super) fn draw(&self, rng: &mut Rng) -> (u32, Vec<Switch>) {
        let leads = Vec::from_iter(self.0.values());
        let weight = |lead: &&Lead| (f64::from(lead.seen) * f64::from(lead.choices + 1)).powi(-2);
        let Ok(lead) = leads.choose_weighted(rng, weight) else { return Default::default() };
        let back = if rng.random() { rng.random_range(0..MAX_STEPS_BACK) } else { 0 };
        let choices = lead.choices.saturating_sub(back);
        let earlier = lead.switches.iter().take_while(|(before, _)| *before < choices);
        (choices, earlier.map(|(_, switch)| switch.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::timing::Moment;
    use rand::SeedableRng;

    #[test]
    fn a_rare_pairing_is_sought_by_the_shortest_way_that_is_known() {
        let course = |to, pairings: &[(u64, u32)]| Course {
            switches: [5, 90]
                .map(|before| (before, Switch { thread: 0, to, at: Moment::Wait(before) }))
                .into(),
            pairings: pairings.into(),
        };
        let (mut leads, mut rng) = (Leads::default(), Rng::seed_from_u64(1));
        (0..1000).for_each(|_| leads.add(&course(1, &[(1, 40)])));
        [course(2, &[(2, 70)]), course(3, &[(2, 50)]), course(4, &[(2, 60)])]
            .iter()
            .for_each(|it| leads.add(it));
        for _ in 0..20 {
            let (choices, switches) = leads.draw(&mut rng);
            assert!((35..=50).contains(&choices));
            assert_eq!(switches, [Switch { thread: 0, to: 3, at: Moment::Wait(5) }]);
        }
    }
}

//! Schedules: one thread runs at a time, and the plan says which.
//!
//! Threads change at scheduling points, which are the wrapped calls and the shared accesses, and when one
//! waits or ends. Left alone, the scheduler never preempts a thread. A search departs from that by seeded
//! draws, and a saved schedule lists its departures as switches.

use crate::plan::site::{Call, Point, Site};
use crate::plan::{Domain, Factor, Family, is_default};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The most shared accesses in one plan. Each is logged with every trial, and costs two stops a visit.
pub(super) const MAX_ACCESSES: usize = 160;
/// The most time for which the scheduler holds threads back in one trial. Then it lets them all run.
pub const MAX_LAG_MICROS: u32 = 500_000;

/// Instructions that touch shared memory: by module, the offset at which each ends.
pub type Accesses = BTreeMap<String, BTreeSet<u64>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schedule {
    #[serde(skip_serializing_if = "is_default")]
    pub search: Option<Search>,
    /// With these, every wrapped call is a scheduling point too. Without them only the sites that the schedule
    /// names are, which makes a trial much quicker.
    #[serde(skip_serializing_if = "is_default")]
    pub accesses: Option<Accesses>,
    #[serde(skip_serializing_if = "is_default")]
    pub switches: Vec<Switch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub seed: u32,
    pub strategy: Strategy,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Strategy {
    /// At one point in so many, any thread that is ready is as likely to go on as any other.
    Walk { one_in: u32 },
    /// Random priorities, which change so many times among the first `points` (Burckhardt et al., 2010).
    Pct { changes: u32, points: u32 },
    /// Partial-order sampling: a random priority for each event (Yuan et al., 2018).
    Pos,
    /// Follows the listed switches for so many choices, and goes on as `Pos`. See [`super::Leads`].
    Guided { after: u32 },
    /// Holds each thread that gets to one of these for as long as any other can run. A visit of 0 stands for all.
    Gates(Vec<Moment>),
}

/// Threads are numbered in the order of their creation, and the main thread is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub thread: u32,
    pub to: u32,
    pub at: Moment,
}

/// A point in one thread's life. Visits and waits are the thread's own, counted from one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Moment {
    /// At a wrapped call, or just after an access.
    Site {
        visit: u32,
        site: Site,
    },
    /// Before the access that ends at the site. If it reads and writes without being atomic, then between the two.
    Access {
        visit: u32,
        site: Site,
    },
    Wait(u32),
    End,
}

impl Moment {
    /// Nothing where the thread gives up its turn by itself.
    pub fn site(&self) -> Option<&Site> {
        if let Self::Site { site, .. } | Self::Access { site, .. } = self { Some(site) } else { None }
    }

    pub fn site_mut(&mut self) -> Option<&mut Site> {
        if let Self::Site { site, .. } | Self::Access { site, .. } = self { Some(site) } else { None }
    }

    pub fn is_at_gate(&self, gate: &Self) -> bool {
        match (self, gate) {
            (Self::Site { visit, site }, Self::Site { visit: wanted, site: place })
            | (Self::Access { visit, site }, Self::Access { visit: wanted, site: place }) => {
                site == place && [0, *visit].contains(wanted)
            }
            _ => false,
        }
    }

    /// Whether the thread is about to do something, as opposed to having just done it.
    pub fn is_before(&self) -> bool {
        matches!(self, Self::Access { .. } | Self::Site { site: Site { point: Point::Before(_), .. }, .. })
    }
}

pub fn thread_name(number: u32) -> String {
    if number == 0 { "the main thread".into() } else { format!("thread {number}") }
}

impl Switch {
    fn describe(&self, domain: &Domain) -> String {
        let place = |site: &Site| domain.known.sites.get(site).and_then(|seen| seen.place.as_deref());
        let counted = |text: String, noun: &str, number: u32| match number {
            1 => text,
            _ => format!("{text} ({noun} {number})"),
        };
        let when = match &self.at {
            Moment::Site { site, visit } if site.point == Point::Instruction => {
                counted(format!("after its access {}", site.describe(place(site))), "visit", *visit)
            }
            Moment::Site { site, visit } | Moment::Access { site, visit } => {
                counted(site.describe(place(site)), "visit", *visit)
            }
            Moment::Wait(number) if self.thread == self.to => {
                let text =
                    format!("a sleep of {} that ends before any other thread goes on", thread_name(self.to));
                return counted(text, "wait", *number);
            }
            Moment::Wait(number) => counted("when it waits".into(), "wait", *number),
            Moment::End => "when it ends".into(),
        };
        format!("a switch from {} to {} {when}", thread_name(self.thread), thread_name(self.to))
    }
}

pub(super) fn accesses<'s>(sites: impl Iterator<Item = &'s Site>) -> Accesses {
    let mut accesses = Accesses::new();
    for site in sites.filter(|site| site.point == Point::Instruction) {
        accesses.entry(site.module.clone()).or_default().insert(site.offset);
    }
    accesses
}

impl Schedule {
    /// Whether nothing speaks against scheduling the target. An interpreter's threads wait for its lock with
    /// a timeout, so the clock and not the scheduler would decide their order.
    pub fn suits(domain: &Domain) -> bool {
        let has_python = domain.known.sites.keys().any(|site| site.module.contains("python"));
        domain.family == Family::Command && !has_python && Self::is_allowed(domain)
    }

    /// The same, for a target that is known to have no such lock.
    pub fn is_allowed(domain: &Domain) -> bool {
        domain.can.trace && domain.varies(Factor::Timing) && !domain.known.schedules.is_hopeless()
    }

    /// Whether it is also known to start threads.
    pub fn is_possible(domain: &Domain) -> bool {
        let is_sign =
            |site: &Site| matches!(site.point, Point::After(Call::ThreadCreate) | Point::Instruction);
        Self::suits(domain) && domain.known.sites.keys().any(is_sign)
    }

    pub fn is_guided(&self) -> bool {
        self.search.as_ref().is_some_and(|search| matches!(search.strategy, Strategy::Guided { .. }))
    }

    /// The same, with a point at every call and at the accesses that `tests` may reach.
    pub fn with_all_points(&self, tests: &[usize], domain: &Domain) -> Self {
        let known = domain.known.sites.iter().filter(|(site, _)| domain.known.tests.may_reach(tests, site));
        let own_first = known.sorted_by_key(|(_, seen)| !seen.shared).map(|(site, _)| site);
        let sites = own_first.filter(|site| site.point == Point::Instruction).take(MAX_ACCESSES);
        Self { accesses: Some(accesses(sites)), ..self.clone() }
    }

    /// The sites that its switches and its gates name.
    pub fn named_sites(&self) -> impl Iterator<Item = &Site> {
        let gates = self.search.iter().flat_map(|search| match &search.strategy {
            Strategy::Gates(gates) => &gates[..],
            _ => &[],
        });
        self.switches.iter().map(|switch| &switch.at).chain(gates).filter_map(Moment::site)
    }

    /// All instructions that are scheduling points.
    pub fn instructions(&self) -> BTreeSet<(String, u64)> {
        let named = accesses(self.named_sites());
        let modules = self.accesses.iter().flatten().chain(&named);
        modules.flat_map(|(module, offsets)| offsets.iter().map(|&offset| (module.clone(), offset))).collect()
    }

    /// The same scheduling points, with exactly these switches.
    pub fn listing(&self, switches: Vec<Switch>) -> Self {
        Self { search: None, accesses: self.accesses.clone(), switches }
    }

    /// Schedules with fewer points, or fewer or earlier switches, the boldest first. Where a run of switches is left out, the one
    /// before it may go straight to the thread at which that run arrived.
    pub(super) fn simpler(&self) -> Vec<Self> {
        let (count, mut schedules) = (self.switches.len(), Vec::new());
        schedules.extend(
            self.accesses
                .as_ref()
                .filter(|_| self.search.is_none())
                .map(|_| Self { accesses: None, ..self.clone() }),
        );
        let mut chunk = count;
        while chunk > 0 {
            for at in (0..count).step_by(chunk).rev() {
                let mut switches = self.switches.clone();
                let arrived = switches.drain(at..count.min(at + chunk)).next_back().map(|last| last.to);
                schedules.push(self.listing(switches.clone()));
                let shortcut = at.checked_sub(1).map(|before| &mut switches[before]).zip(arrived);
                if let Some((before, to)) = shortcut.filter(|(it, to)| ![it.thread, it.to].contains(to)) {
                    before.to = to;
                    schedules.push(self.listing(switches));
                }
            }
            chunk /= 2;
        }
        // A switch may only decide which of two like threads goes first, and then they can trade places.
        for at in 1..count {
            let mut switches = self.switches.clone();
            switches.remove(at - 1);
            let Switch { thread, to, .. } = &mut switches[at - 1];
            std::mem::swap(thread, to);
            schedules.push(self.listing(switches));
        }
        for at in 0..count {
            let mut switches = self.switches.clone();
            if let Moment::Site { visit: visit @ 2.., .. } | Moment::Access { visit: visit @ 2.., .. } =
                &mut switches[at].at
            {
                *visit = 1;
                schedules.push(self.listing(switches));
            }
        }
        schedules
    }

    pub(super) fn describe(&self, domain: &Domain) -> Vec<String> {
        /// A longer list is no help to a reader.
        const MOST: usize = 6;
        match self.switches.len() {
            _ if self.search.is_some() => vec!["one thread at a time, in a seeded random order".into()],
            0 => vec!["one thread at a time, with no forced switch".into()],
            1..=MOST => self.switches.iter().map(|switch| switch.describe(domain)).collect(),
            count => vec![format!("one thread at a time, with {count} switches")],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detour_through_other_threads_can_be_cut_out() {
        let switch = |(thread, to)| Switch { thread, to, at: Moment::End };
        let schedule = Schedule::default().listing([(1, 2), (2, 3), (3, 4)].map(switch).into());
        let simpler = schedule.simpler();
        assert_eq!(simpler[0].switches, []);
        assert!(simpler.iter().all(|it| it.switches.len() < 3));
        assert!(simpler.iter().any(|it| it.switches == [(1, 3), (3, 4)].map(switch)));
        assert!(simpler.iter().flat_map(|it| &it.switches).all(|it| it.thread != it.to));
    }
}

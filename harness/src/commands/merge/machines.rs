//! Keeps rates apart where fingerprints differ, and tests whether a finding keeps to some machines.

use super::part::Part;
use crate::fingerprint::{Difference, Fingerprint};
use crate::results::merged::{Machine, Sighting, Spread};
use crate::stats::Tally;
use std::collections::BTreeSet;

/// The chance that a finding which is as likely on all machines is said to keep to some.
const FALSE_CLAIM: f64 = 0.01;

pub struct Machines<'a> {
    parts: &'a [Part],
    /// Places in `parts`. No group is empty.
    groups: Vec<Vec<usize>>,
}

fn fingerprints<'a>(a: &'a Part, b: &'a Part) -> Option<(&'a Fingerprint, &'a Fingerprint)> {
    a.summary.fingerprint.as_ref().zip(b.summary.fingerprint.as_ref())
}

pub fn has_no_change(a: &Part, b: &Part) -> bool {
    fingerprints(a, b).is_none_or(|(a, b)| a.changes(b).is_empty())
}

fn differences(a: &Part, b: &Part) -> Vec<Difference> {
    // On one host, a library that only one run loaded shows only how far that run came.
    let compare = if a.host() == b.host() { Fingerprint::changes } else { Fingerprint::differences };
    fingerprints(a, b).map_or_else(Vec::new, |(a, b)| compare(a, b))
}

impl<'a> Machines<'a> {
    pub fn of(parts: &'a [Part]) -> Self {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            match groups.iter_mut().find(|group| differences(&parts[group[0]], part).is_empty()) {
                Some(group) => group.push(at),
                None => groups.push(vec![at]),
            }
        }
        Self { parts, groups }
    }

    pub fn holding(&self, part: usize) -> usize {
        self.groups.iter().position(|group| group.contains(&part)).unwrap_or(0)
    }

    pub fn only_fingerprint(&self) -> Option<Fingerprint> {
        self.parts[0].summary.fingerprint.clone().filter(|_| self.groups.len() == 1)
    }

    fn members(&self, machine: usize) -> impl Iterator<Item = &'a Part> {
        self.groups[machine].iter().map(|&at| &self.parts[at])
    }

    /// A host that ran in two environments is told apart by the machine's number.
    fn hosts(&self, machine: usize) -> Vec<String> {
        let name = |part: &Part| {
            let folder = part.folder.path.file_name().unwrap_or(part.folder.path.as_os_str());
            part.host().map_or_else(|| folder.to_string_lossy().into_owned(), String::from)
        };
        let others = (0..self.groups.len()).filter(|&other| other != machine);
        let elsewhere: BTreeSet<_> = others.flat_map(|other| self.members(other)).map(name).collect();
        let own: BTreeSet<_> = self.members(machine).map(name).collect();
        let told_apart =
            |name| if elsewhere.contains(&name) { format!("{name}#{}", machine + 1) } else { name };
        own.into_iter().map(told_apart).collect()
    }

    pub fn describe(&self) -> Vec<Machine> {
        let describe = |(machine, group): (usize, &Vec<usize>)| Machine {
            hosts: self.hosts(machine),
            trials: self.members(machine).map(|part| part.summary.trials).sum(),
            as_written: super::as_written(self.members(machine)),
            differences: differences(&self.parts[0], &self.parts[group[0]])
                .iter()
                .map(|Difference { what, a, b, .. }| format!("{what}: {b}, not {a}"))
                .collect(),
            fingerprint: self.parts[group[0]].summary.fingerprint.clone(),
        };
        self.groups.iter().enumerate().map(describe).collect()
    }

    /// `in_part` says how the finding fared in the part at a place.
    pub fn spread(&self, in_part: impl Fn(usize) -> Sighting) -> Option<Spread> {
        let machines: Vec<_> =
            self.groups.iter().map(|group| sum(group.iter().map(|&at| in_part(at)))).collect();
        let failing = (0..machines.len()).filter(|&machine| machines[machine].count > 0);
        let only_on =
            is_confined(&machines).then(|| failing.flat_map(|machine| self.hosts(machine)).collect());
        (machines.len() > 1).then_some(Spread { machines, only_on })
    }
}

fn sum(sightings: impl Iterator<Item = Sighting>) -> Sighting {
    sightings.fold(Sighting::default(), |mut total, one| {
        total.count += one.count;
        total.as_written += one.as_written;
        total.varied += one.varied;
        total
    })
}

/// Only independent starts are evidence: one lucky snapshot can fail a thousand forks. Each machine
/// that never failed must have had starts enough to show it, and the bar rises with the number of
/// ways to pick the failing ones, since they were picked after the fact.
fn is_confined(machines: &[Sighting]) -> bool {
    let (failing, clean): (Vec<_>, Vec<_>) = machines.iter().copied().partition(|it| it.count > 0);
    let (failing, all_clean) = (sum(failing.into_iter()), sum(clean.iter().copied()));
    let chance = |of: fn(&Sighting) -> Tally, other: &Sighting| of(&failing).chance_of_lead_over(of(other));
    let least_chance =
        |other: &Sighting| chance(|it| it.as_written, other).min(chance(|it| it.varied, other));
    let looks = 2.0 * 2_f64.powi(machines.len() as i32);
    !clean.is_empty()
        && least_chance(&all_clean) < FALSE_CLAIM / looks
        && clean.iter().all(|machine| least_chance(machine) < 0.05)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    fn seen(failures: u64, trials: u64) -> Sighting {
        let tally = Tally { trials, failures };
        Sighting { count: 2 * failures, as_written: tally, varied: tally }
    }

    #[test]
    fn absence_is_a_result_only_after_enough_independent_starts() {
        assert!(is_confined(&[seen(30, 100), seen(0, 100)]));
        assert!(!is_confined(&[seen(30, 100), seen(1, 100)]));
        assert!(!is_confined(&[seen(2, 100), seen(0, 100)]));
        assert!(!is_confined(&[seen(30, 100), seen(0, 100), seen(0, 2)]));
        assert!(!is_confined(&[Sighting { count: 5000, ..seen(0, 100) }, seen(0, 100)]));
    }

    /// At the stated chance of 1%, more than 50 claims in 2,000 has a chance below one in 10^8.
    #[test]
    fn equal_machines_are_seldom_told_apart() {
        let mut rng = crate::plan::Rng::seed_from_u64(7);
        let mut claim = |round: u64| {
            let rate = [0.005, 0.02, 0.1][round as usize % 3];
            let mut machine = |_| seen((0..50).filter(|_| rng.random_bool(rate)).count() as u64, 50);
            is_confined(&(0..2 + round % 7).map(&mut machine).collect::<Vec<_>>())
        };
        assert!((0..2000).filter(|&round| claim(round)).count() <= 50);
    }
}

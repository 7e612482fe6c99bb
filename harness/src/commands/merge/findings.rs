//! Joins the findings that are one bug, across runs.

use super::machines::Machines;
use super::part::Part;
use crate::exec::inspect::Frame;
use crate::findings::{Artefact, Finding, Findings, Status};
use crate::hunt::Effect;
use crate::results::merged::Sighting;
use crate::results::summary::{ArtefactSummary, EffectSummary, Face, FindingSummary};
use crate::stats::Tally;
use crate::triage::Signature;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub struct Bug<'a> {
    parts: &'a [Part],
    /// Of its findings and their faces.
    ids: BTreeSet<&'a str>,
    /// Each with its place in `parts`. The one that speaks for all comes first.
    members: Vec<(usize, &'a FindingSummary)>,
}

/// What one run was too short to judge, another may have shown to come from forking or reordering.
/// As within a hunt, that holds for failures of the same sort, unless some run confirmed them.
pub fn share_dismissals(parts: &mut [Part]) {
    let saved = parts.iter().flat_map(|part| &part.saved.findings);
    let confirmed: BTreeSet<_> = saved.filter(|it| it.status == Status::Confirmed).map(Finding::id).collect();
    let artefacts = parts.iter().flat_map(|part| &part.summary.artefacts);
    let artefacts: Vec<_> = artefacts.filter(|it| !confirmed.contains(&it.id)).cloned().collect();
    for Part { saved, summary, .. } in parts {
        for finding in saved.findings.iter_mut().filter(|finding| finding.is_live()) {
            let (id, count) = (finding.id(), finding.count);
            let explains = |artefact: &&ArtefactSummary| match artefact.of {
                Artefact::Fork => finding.only_forks_show_it(),
                Artefact::Dependency => finding.in_written_order == 0,
                _ => false,
            };
            let artefact = artefacts.iter().filter(|it| it.id == id).find(explains);
            let alone = summary.findings.iter().position(|it| it.id == id && it.faces.is_empty());
            if let Some((artefact, at)) = artefact.zip(alone) {
                finding.status = Status::Dismissed(artefact.of);
                summary.findings.remove(at);
                summary.artefacts.push(ArtefactSummary { count, ..artefact.clone() });
            }
        }
    }
}

/// Findings are one bug when they share a signature, or some run showed them to be faces of one.
pub fn join(parts: &[Part]) -> Vec<Bug<'_>> {
    let mut bugs: Vec<Bug> = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        for finding in &part.summary.findings {
            let mut new = Bug { parts, ids: finding.ids().collect(), members: vec![(at, finding)] };
            let same: Vec<_> = bugs.extract_if(.., |bug| !bug.ids.is_disjoint(&new.ids)).collect();
            same.into_iter().for_each(|bug| new.absorb(bug));
            bugs.push(new);
        }
    }
    // A run without ptrace has no stacks. Its finding joins another only where there is no choice.
    let stackless: Vec<_> = bugs.extract_if(.., |bug| bug.lacks_stack()).collect();
    for bug in stackless {
        let mut like = bugs.iter_mut().filter(|other| bug.could_be(other));
        match (like.next(), like.next()) {
            (Some(only), None) => only.absorb(bug),
            _ => bugs.push(bug),
        }
    }
    bugs.iter_mut().for_each(Bug::rank);
    bugs
}

impl<'a> Bug<'a> {
    fn absorb(&mut self, other: Self) {
        self.ids.extend(other.ids);
        self.members.extend(other.members);
    }

    fn signatures(&self) -> impl Iterator<Item = &'a Signature> {
        let saved = self.members.iter().flat_map(|&(at, _)| &self.parts[at].saved.findings);
        saved.filter(|finding| self.ids.contains(finding.id().as_str())).map(Finding::signature)
    }

    fn lacks_stack(&self) -> bool {
        self.signatures().all(Signature::lacks_stack)
    }

    fn could_be(&self, other: &Self) -> bool {
        self.signatures().any(|ours| other.signatures().any(|theirs| ours.matches(theirs)))
    }

    /// The highest of several measured rates would flatter its case. So a rate only rules out the
    /// cases that are clearly worse than another, and the rest are ranked by size.
    fn rank(&mut self) {
        let cases = self.members.iter().filter_map(|(_, finding)| finding.minimal.as_ref());
        let bar = cases.map(|minimal| minimal.rate.ci95[0]).fold(0.0, f64::max);
        self.members.sort_by_key(|&(at, finding)| {
            let case = finding.minimal.as_ref().filter(|minimal| minimal.rate.ci95[1] >= bar);
            let size =
                case.map(|it| (it.repro.as_deref().unwrap_or_default().lines().count(), it.needs.len()));
            let is_explained = finding.causes.iter().any(|cause| cause.confirmed);
            let has_stack = !finding.frames.is_empty();
            (Reverse((finding.confirmed, case.is_some(), has_stack, is_explained)), size, at)
        });
    }

    /// Its cases still lie in the parts; see [`Self::cases`].
    pub fn describe(&self, machines: &Machines) -> FindingSummary {
        let findings = || self.members.iter().map(|&(_, finding)| finding);
        let leader = self.members[0].1;
        FindingSummary {
            count: findings().map(|finding| finding.count).sum(),
            as_written: findings().map(|finding| finding.as_written).sum(),
            in_your_order: findings().any(|finding| finding.in_your_order),
            effects: self.effects(machines),
            faces: self.faces().into_iter().filter(|face| face.id != leader.id).collect(),
            spread: machines.spread(|at| self.sighting(at)),
            ..leader.clone()
        }
    }

    /// The best case for each ID that has one.
    pub fn cases(&self) -> BTreeMap<&'a str, PathBuf> {
        let cases = self.members.iter().rev().flat_map(|&(at, finding)| {
            let faces = finding.faces.iter().filter(|face| face.case.is_some()).map(|face| &face.id);
            let ids = faces.chain(finding.minimal.as_ref().map(|_| &finding.id));
            ids.map(move |id| (id.as_str(), self.parts[at].folder.case(id)))
        });
        cases.collect()
    }

    /// One for each signature, the leader's included.
    fn faces(&self) -> Vec<Face> {
        let mut faces: Vec<Face> = Vec::new();
        for (_, finding) in &self.members {
            let own = Face {
                id: finding.id.clone(),
                title: finding.title.clone(),
                count: finding.count.saturating_sub(finding.faces.iter().map(|face| face.count).sum()),
                place: finding.frames.first().map(Frame::name),
                last_words: finding.last_words.clone(),
                case: None,
            };
            for face in [own].into_iter().chain(finding.faces.clone()) {
                match faces.iter_mut().find(|known| known.id == face.id) {
                    Some(known) => known.count += face.count,
                    None => faces.push(face),
                }
            }
        }
        faces
    }

    fn is_named(&self, id: &Option<String>) -> bool {
        id.as_deref().is_some_and(|id| self.ids.contains(id))
    }

    fn sighting(&self, at: usize) -> Sighting {
        let part = &self.parts[at];
        let mut sighting = Sighting::default();
        sighting.as_written.trials = part.summary.as_written.trials;
        for (_, finding) in self.members.iter().filter(|(from, _)| *from == at) {
            sighting.count += finding.count;
            sighting.as_written.failures += finding.as_written;
        }
        // A start that ended after an unfinished one counts for its finding, but not for the rate.
        sighting.as_written.failures = sighting.as_written.failures.min(part.summary.as_written.failures);
        part.varied.iter().for_each(|(_, id)| sighting.varied.add(self.is_named(id)));
        sighting
    }

    /// Over every run on the machines that it failed on, also the runs that never showed it.
    fn effects(&self, machines: &Machines) -> Vec<EffectSummary> {
        let failing: BTreeSet<_> = self.members.iter().map(|&(at, _)| machines.holding(at)).collect();
        let parts = self.parts.iter().enumerate().filter(|(at, _)| failing.contains(&machines.holding(*at)));
        let starts: Vec<_> = parts.flat_map(|(_, part)| &part.varied).collect();
        let factors: BTreeSet<_> = starts.iter().flat_map(|(factors, _)| factors).collect();
        let effect = |&factor| {
            let mut effect = Effect { factor, on: Tally::default(), off: Tally::default() };
            for (factors, id) in &starts {
                let side = if factors.contains(&factor) { &mut effect.on } else { &mut effect.off };
                side.add(self.is_named(id));
            }
            EffectSummary { factor, raises: effect.raises(), on: effect.on, off: effect.off }
        };
        factors.into_iter().map(effect).collect()
    }
}

/// What `stressrun shrink` goes on from: one finding for each signature.
pub fn saved(parts: &[Part]) -> Vec<Finding> {
    let all: Findings = parts
        .iter()
        .flat_map(|part| &part.saved.findings)
        .filter(|finding| finding.is_live())
        .cloned()
        .collect();
    all.to_vec()
}

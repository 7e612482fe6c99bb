//! Two libraries each carry their own copy of something, and the loader makes them share one.

use super::{Found, Scene};
use crate::diagnose::cure::Cure;
use crate::diagnose::experiment::{Results, Ruling};
use crate::diagnose::inquiry::Effort;
use crate::diagnose::linking::Links;
use crate::diagnose::linking::sharing::{self, Clues, Pair, Shared};
use crate::diagnose::linking::unshare::{Copies, SHAM, TREATED};
use crate::diagnose::phrases::{demangled, listed};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::engine::Halt;
use crate::exec::inspect::{Linkage, Storage};
use crate::fingerprint::Owners;
use crate::plan::order::respects;
use crate::plan::{Factor, Plan};
use crate::target::StepKind;
use itertools::Itertools;

/// The guilty pair of libraries has always ranked among the first few, and each pair costs up to three runs.
const MAX_PAIRS: usize = 6;
/// Each set of symbols that is tried at the same time needs its own copy of a library, which may be large.
const MAX_TOGETHER: usize = 3;
const MAX_HAZARDS: usize = 8;

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let (links, subject) = (inquiry.links()?, inquiry.subject);
    let mut pairs = sharing::pairs(&links, &inquiry.owners);
    let stack = subject.failure.frames();
    let has_failed = |module: usize| links.modules[module].is_in(stack);
    pairs.retain(|pair| {
        let has_state = pair.shared.iter().any(Shared::is_variable);
        has_failed(pair.user)
            || pair.are_strangers && has_state
            || has_failed(pair.provider) && !links.modules[pair.provider].is_system()
    });
    let passing = if pairs.len() > 1 { passing_links(inquiry)? } else { None };
    sharing::rank(&mut pairs, &links, &Clues { stack, passing: passing.as_ref() });

    let copies = (0..inquiry.engine.jobs().min(MAX_TOGETHER)).map(|_| Copies::default()).collect();
    let mut search = Search { inquiry, links: &links, copies };
    for sets in candidates(&pairs).chunks(search.copies.len()) {
        let passing = match search.passes_without(sets)? {
            Ok(passing) => passing,
            Err(ruling) => {
                // Untested, only state that is shared with the library that failed is worth a word.
                let top = &sets[0][..1];
                let is_likely = top[0].is_variable() && (has_failed(top[0].user) || top[0].sizes_differ());
                let cause = describe(top, &links, &search.inquiry.owners);
                return Ok(Results::from(ruling).judge(cause, TREATED, SHAM).filter(|_| is_likely));
            }
        };
        for (suspects, _) in std::iter::zip(sets, passing).filter(|(_, passes)| *passes) {
            if let Some(cause) = search.convict(suspects.clone())? {
                return Ok(Some(cause));
            }
        }
    }
    Ok(None)
}

/// The sets of symbols to try. Separating what must be shared breaks a program in a new way, so
/// small sets go before those that hold them.
fn candidates(pairs: &[Pair]) -> Vec<Vec<Shared>> {
    let state = |pair: &Pair| pair.shared.iter().filter(|it| it.is_variable()).cloned().collect::<Vec<_>>();
    let mut sets: Vec<Vec<Shared>> = Vec::new();
    for pair in pairs.iter().take(MAX_PAIRS) {
        let own = state(pair).into_iter().filter(|it| !it.is_standard()).collect();
        sets.extend([own, state(pair), pair.shared.clone()]);
    }
    // Three libraries may share one object.
    sets.push(pairs.iter().filter(|pair| pair.are_strangers).take(4 * MAX_PAIRS).flat_map(state).collect());
    sets.retain(|set| !set.is_empty());
    sets.dedup_by(|a, b| {
        a.iter().map(|it| (it.user, &it.symbol)).eq(b.iter().map(|it| (it.user, &it.symbol)))
    });
    sets
}

/// The bindings of a run that passes with the loads in another order, if one is quickly found.
fn passing_links(inquiry: &mut Inquiry) -> Result<Option<Links>, Halt> {
    let (plan, steps) = (inquiry.subject.plan(), &inquiry.target().steps);
    let order = plan.order.permutation(steps.len());
    let imports = (0..order.len()).filter(|&at| steps[order[at]].kind == StepKind::Import);
    let hastened = imports.rev().filter_map(|at| {
        let orders =
            (0..at).map(|to| [&order[..to], &[order[at]], &order[to..at], &order[at + 1..]].concat());
        orders.into_iter().find(|order| respects(order, steps))
    });
    let other: Option<Plan> = match plan.has(Factor::Order) {
        true => Some(plan.without(Factor::Order)),
        false => hastened.map(|order| plan.changed(|plan| plan.order.steps = order)).next(),
    };
    let Some(other) = other else { return Ok(None) };
    let request = inquiry.subject.candidate.with(other).request();
    let recorded = inquiry.attempt(Effort::Experiment, |engine| Links::record(engine, request))?;
    Ok(recorded.filter(|(_, trial)| trial.failed() == Some(false)).map(|(links, _)| links))
}

struct Search<'s, 'l, 'a> {
    inquiry: &'s mut Inquiry<'l, 'a>,
    links: &'s Links,
    copies: Vec<Copies>,
}

impl Search<'_, '_, '_> {
    /// For as many sets as there are copies. The error says why they could not be tried.
    fn passes_without(&mut self, sets: &[Vec<Shared>]) -> Result<Result<Vec<bool>, Ruling>, Halt> {
        if !self.inquiry.may_experiment() {
            return Ok(Err(Ruling::Unknown));
        }
        let swaps =
            std::iter::zip(&mut self.copies, sets).map(|(copies, set)| copies.unsharing(self.links, set));
        match swaps.map_ok(|swaps| self.inquiry.swapping(swaps)).collect::<Result<Vec<_>, _>>() {
            Ok(requests) => self.inquiry.each_passes(&requests),
            Err(error) => Ok(Err(error.into())),
        }
    }

    /// Narrowing takes few runs a step, so luck can mislead it. Then the whole set is tested.
    fn convict(&mut self, suspects: Vec<Shared>) -> Found {
        let mut guilty = self.narrow(&suspects)?;
        let mut results = self.inquiry.try_cure(|| Cure::unsharing(self.links, &guilty))?;
        if results.ruling == Ruling::Refuted && guilty.len() < suspects.len() {
            guilty = suspects;
            results = self.inquiry.try_cure(|| Cure::unsharing(self.links, &guilty))?;
        }
        Ok(results.judge(describe(&guilty, self.links, &self.inquiry.owners), TREATED, SHAM))
    }

    /// Finds the shortest run of the likeliest suspects that cures. Its last must be guilty, and the
    /// search goes on among those before it.
    fn narrow(&mut self, suspects: &[Shared]) -> Result<Vec<Shared>, Halt> {
        let (mut guilty, mut rest) = (Vec::new(), suspects);
        while !rest.is_empty() {
            // A run of `high` cures, and none shorter than `low` does.
            let (mut low, mut high) = (usize::from(guilty.is_empty()), rest.len());
            // The likely answer is the shortest run of all, so the first round tries that too.
            let mut first = Some(low);
            while low < high {
                let parts = self.copies.len() + usize::from(first.is_none());
                let evenly = (1..parts).map(|part| low + (high - low) * part / parts);
                let probes: Vec<_> = first.take().into_iter().chain(evenly).dedup().collect();
                let sets: Vec<_> = probes.iter().map(|&probe| [&guilty, &rest[..probe]].concat()).collect();
                let Ok(passing) = self.passes_without(&sets)? else {
                    return Ok([&guilty, &rest[..high]].concat());
                };
                for (probe, passes) in std::iter::zip(probes, passing) {
                    if passes {
                        high = probe;
                        break;
                    }
                    low = probe + 1;
                }
            }
            let Some((last, before)) = rest[..high].split_last() else { break };
            guilty.insert(0, last.clone());
            rest = before;
        }
        Ok(guilty)
    }
}

fn describe(symbols: &[Shared], links: &Links, owners: &Owners) -> Cause {
    let labels = |module: fn(&Shared) -> usize| {
        let modules: std::collections::BTreeSet<_> = symbols.iter().map(module).collect();
        listed(modules.into_iter().map(|module| owners.label(&links.modules[module].path)))
    };
    let (users, providers, first) = (labels(|it| it.user), labels(|it| it.provider), &symbols[0]);
    let mut names: Vec<_> = symbols.iter().map(|it| demangled(&it.symbol)).collect();
    names.dedup();
    let what = match (first.unused.linkage, first.unused.storage) {
        _ if names.len() > 1 => "",
        (Linkage::Unique, _) => ", a GNU unique symbol",
        (Linkage::Weak, Storage::Code) => ", an inline or weak function",
        (Linkage::Weak, _) => ", a weak symbol",
        (Linkage::Strong, Storage::Code) => ", a function that both export",
        (Linkage::Strong, _) => ", a global that both export",
    };
    let why = match first.unused.linkage {
        Linkage::Unique => "the loader keeps one of each unique symbol, even across RTLD_LOCAL",
        _ if links.modules[first.provider].is_late => "that comes first in its scope, as after RTLD_GLOBAL",
        _ => "that was loaded with the program, and so comes first",
    };
    let sizes = symbols.iter().filter(|it| it.sizes_differ()).take(3).map(|it| {
        format!(
            "{} should have {} bytes, and the one in use has {}",
            demangled(&it.symbol),
            it.unused.size,
            it.used.size
        )
    });
    Cause::suspected(
        CauseKind::SymbolClash,
        format!("{providers} and {users} share {}{what}", listed(names)),
        "stop exporting it from the library that bundles the code: compile with -fvisibility=hidden, link \
         static libraries with -Wl,--exclude-libs,ALL, or list the exports in a version script",
    )
    .between(symbols.iter().map(|it| it.symbol.clone()))
    .with([format!("{users} has its own definition, but is bound to the other's: {why}")])
    .with(sizes)
}

pub fn hazards(scene: &Scene) -> Vec<Cause> {
    let is_reported = |symbol: &str| scene.links.destroyed_twice.iter().any(|(known, _)| known == symbol);
    let hazard = |pair: &Pair| {
        let is_risky = |it: &&Shared| {
            (it.is_variable() && pair.are_strangers || it.sizes_differ()) && !is_reported(&it.symbol)
        };
        let risky: Vec<_> = pair.shared.iter().filter(is_risky).cloned().collect();
        (!risky.is_empty()).then(|| describe(&risky, scene.links, scene.owners))
    };
    sharing::pairs(scene.links, scene.owners).iter().filter_map(hazard).take(MAX_HAZARDS).collect()
}

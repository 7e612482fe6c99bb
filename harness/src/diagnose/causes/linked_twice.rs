//! One global is defined in two modules. Both bind to one copy, and each constructs and destroys it.

use super::{Found, Scene};
use crate::diagnose::cure::Cure;
use crate::diagnose::experiment::Ruling;
use crate::diagnose::linking::unshare::{SHAM, TREATED};
use crate::diagnose::linking::{Links, sharing};
use crate::diagnose::phrases::{demangled, has_function, listed};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::exec::Misuse;
use crate::fingerprint::Owners;

type Twice = (String, [usize; 2]);

const MAX_ALONE: usize = 4;
const TEARDOWN: [&str; 3] = ["exit", "__run_exit_handlers", "__cxa_finalize"];

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let links = inquiry.links()?;
    let failure = &inquiry.subject.failure;
    // Large packages have such objects and live with them, so the failure must point their way.
    let is_teardown = failure.is_heap_damage() || has_function(failure.frames(), &TEARDOWN);
    let is_suspect = |twice: &&Twice| {
        is_teardown
            || !is_within_package(twice, &links, &inquiry.owners)
            || twice.1.iter().any(|&module| links.modules[module].is_in(failure.frames()))
    };
    let all = &links.destroyed_twice.iter().filter(is_suspect).cloned().collect::<Vec<_>>()[..];
    if all.is_empty() {
        return Ok(None);
    }
    let shared: Vec<_> =
        sharing::pairs(&links, &inquiry.owners).into_iter().flat_map(|pair| pair.shared).collect();
    // An object that holds nothing is destroyed twice without harm, so each is tried alone first.
    for objects in all.chunks(1).take(MAX_ALONE).chain((all.len() > 1).then_some(all)) {
        let is_object = |symbol: &str| objects.iter().any(|(object, _)| object == symbol);
        let symbols: Vec<_> = shared.iter().filter(|it| is_object(&it.symbol)).cloned().collect();
        if symbols.is_empty() {
            continue;
        }
        let results = inquiry.try_cure(|| Cure::unsharing(&links, &symbols))?;
        let cause = describe(if results.is_upheld() { objects } else { all }, &links, &inquiry.owners);
        match results.ruling {
            Ruling::Refuted => {}
            _ if !results.is_upheld() && is_caught_in_the_act(inquiry, &links) => {
                let seen = "the crash is a second free, in an exit handler of theirs".into();
                return Ok(Some(cause.confirmed_if(true).with([seen])));
            }
            _ => return Ok(results.judge(cause, TREATED, SHAM)),
        }
    }
    Ok(None)
}

fn is_within_package((_, modules): &Twice, links: &Links, owners: &Owners) -> bool {
    let [first, second] = modules.map(|module| owners.of(&links.modules[module].path));
    first.is_some() && first == second
}

fn is_caught_in_the_act(inquiry: &Inquiry, links: &Links) -> bool {
    let failure = &inquiry.subject.failure;
    let is_second_free = failure.heap.as_ref().is_some_and(|heap| heap.misuse == Misuse::DoubleFree)
        || failure.last_words.as_deref().is_some_and(|words| words.contains("double free"));
    // Of the two destructors, the library's runs last.
    is_second_free
        && has_function(failure.frames(), &["__cxa_finalize"])
        && links.destroyed_twice.iter().any(|(_, [first, _])| links.modules[*first].is_in(failure.frames()))
}

fn describe(objects: &[Twice], links: &Links, owners: &Owners) -> Cause {
    let modules: std::collections::BTreeSet<_> = objects.iter().flat_map(|(_, modules)| *modules).collect();
    let modules = listed(modules.into_iter().map(|module| owners.label(&links.modules[module].path)));
    let names = listed(objects.iter().map(|(symbol, _)| demangled(symbol)));
    Cause::suspected(
        CauseKind::LinkedTwice,
        format!(
            "{modules} each define {names}, and each constructs and destroys the one copy that they share"
        ),
        "link the file that defines it into one module only, or make the variable `inline` or hidden",
    )
    .with(["each module registered a destructor for the same address with __cxa_atexit".into()])
}

pub fn hazards(scene: &Scene) -> Vec<Cause> {
    listed_hazards(scene, false)
}

/// A package's own tests have run with these.
pub fn hazards_within_packages(scene: &Scene) -> Vec<Cause> {
    listed_hazards(scene, true)
}

fn listed_hazards(scene: &Scene, within_package: bool) -> Vec<Cause> {
    let by_modules = scene.links.destroyed_twice.chunk_by(|a, b| a.1 == b.1);
    let wanted =
        by_modules.filter(|it| is_within_package(&it[0], scene.links, scene.owners) == within_package);
    wanted.map(|objects| describe(objects, scene.links, scene.owners)).collect()
}

//! The library clash of two OpenMP runtimes in one process.

use super::{Found, Scene};
use crate::diagnose::linking::{Links, Module};
use crate::diagnose::phrases::{dying_words, listed, pattern};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::fingerprint::Owners;

pattern!(REFUSAL, r"OMP: Error #15: Initializing (\S+), but found (\S+) already initialized");

fn is_runtime(file_name: &str) -> bool {
    ["libgomp", "libomp", "libiomp5"].contains(&file_name.split(['.', '-']).next().unwrap_or_default())
}

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let failure = &inquiry.subject.failure;
    let said = dying_words(failure);
    let refusal = REFUSAL.captures(&said);
    if refusal.is_none() && !failure.frames().iter().any(|frame| is_runtime(&frame.module)) {
        return Ok(None);
    }
    let loaded = two_runtimes(&*inquiry.links()?, &inquiry.owners);
    Ok(match refusal {
        // One of them may be linked statically, and then only the message names it.
        Some(refusal) => {
            let cause = loaded.unwrap_or_else(|| describe([refusal[2].into(), refusal[1].into()]));
            Some(cause.confirmed_if(true).with([format!("the second refused to start: {}", &refusal[0])]))
        }
        None => loaded.map(|cause| cause.with(["one of them is on the stack that failed".into()])),
    })
}

fn two_runtimes(links: &Links, owners: &Owners) -> Option<Cause> {
    let runtimes: Vec<_> = links.modules.iter().filter(|module| is_runtime(&module.file_name())).collect();
    let brought = |module: &&Module| {
        let parent = owners.label(&links.modules[module.parent?].path);
        Some(format!("{parent} loaded {}", module.file_name()))
    };
    let labels = runtimes.iter().map(|module| owners.long_label(&module.path));
    (runtimes.len() > 1).then(|| describe(labels).with(runtimes.iter().filter_map(brought)))
}

fn describe(runtimes: impl IntoIterator<Item = String>) -> Cause {
    Cause::suspected(
        CauseKind::LibraryClash,
        format!("{} are separate OpenMP runtimes in one process", listed(runtimes)),
        "install builds that share one runtime, such as all from one channel; KMP_DUPLICATE_LIB_OK only hides the check",
    )
}

pub fn hazards(scene: &Scene) -> Vec<Cause> {
    two_runtimes(scene.links, scene.owners).into_iter().collect()
}

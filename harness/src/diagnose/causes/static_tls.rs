//! Libraries that are opened at run time have used up the loader's reserve of thread-local storage.

use super::{Found, Scene};
use crate::diagnose::linking::{Links, Module};
use crate::diagnose::phrases::{dying_words, listed, pattern};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::fingerprint::Owners;

pattern!(REFUSAL, r"([^\s:']+): cannot allocate memory in static TLS block");

/// About what glibc sets aside, in bytes.
const RESERVE: u64 = 1664;
const ADVICE: &str = "load it first or with LD_PRELOAD, or enlarge the reserve with \
                      GLIBC_TUNABLES=glibc.rtld.optional_static_tls=65536; the lasting fix is to build without \
                      -ftls-model=initial-exec";

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let said = dying_words(&inquiry.subject.failure);
    let Some(refusal) = REFUSAL.captures(&said) else { return Ok(None) };
    let (links, owners) = (inquiry.links()?, &inquiry.owners);
    let refused = links.loaded_as(&refusal[1]).map(|at| &links.modules[at]);
    let (own, others): (Vec<_>, Vec<_>) =
        takers(&links).into_iter().partition(|(module, _)| module.loaded_as == refusal[1]);
    let name = owners.label(refused.map_or(refusal[1].as_ref(), |module| &module.path));
    let need = own.first().map_or(String::new(), |(_, size)| format!("{size} bytes of "));
    let reason = match others[..] {
        [] => "which is more than the loader has left".into(),
        _ => format!("but the loader's reserve went to {}", shares(&others, owners)),
    };
    let summary = format!("{name} needs {need}static thread-local storage, {reason}");
    let said = "the loader said: cannot allocate memory in static TLS block".into();
    let parties = own.iter().chain(&others).map(|(module, _)| module.file_name());
    Ok(Some(
        Cause::suspected(CauseKind::StaticTls, summary, ADVICE)
            .between(parties)
            .confirmed_if(true)
            .with([said]),
    ))
}

/// With the bytes that each takes, the largest first.
fn takers(links: &Links) -> Vec<(&Module, u64)> {
    let late = links.modules.iter().filter(|module| module.is_late);
    let mut takers: Vec<_> =
        late.filter_map(|module| Some((module, module.library.as_ref()?.static_tls()?))).collect();
    takers.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    takers
}

fn shares(takers: &[(&Module, u64)], owners: &Owners) -> String {
    listed(takers.iter().map(|(module, size)| format!("{} with {size} bytes", owners.label(&module.path))))
}

pub fn hazards(scene: &Scene) -> Vec<Cause> {
    let takers = takers(scene.links);
    let taken = takers.iter().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size));
    let summary = || {
        format!(
            "most of the loader's reserve of static thread-local storage went to {}",
            shares(&takers, scene.owners)
        )
    };
    (taken > RESERVE / 2)
        .then(|| Cause::suspected(CauseKind::StaticTls, summary(), ADVICE))
        .into_iter()
        .collect()
}

//! Two files have one SONAME, and the first to be loaded serves those that were built for the other.

use super::{Found, Scene};
use crate::arch::{Conventions, Native};
use crate::diagnose::cure::Cure;
use crate::diagnose::linking::{Links, Module};
use crate::diagnose::phrases::{demangled, dying_words, pattern};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::exec::inspect::Library;
use crate::fingerprint::Owners;
use std::path::{Path, PathBuf};

pattern!(UNDEFINED, r"undefined symbol: ([^\s,']+)");
pattern!(TOO_OLD, r"([^\s:']+): version `([^']+)' not found \(required by ([^)]+)\)");

const MAX_EXPERIMENTS: usize = 3;

/// A library that `user` would have found by itself, had `served` not been there first.
struct Shadowed {
    soname: String,
    user: usize,
    served: usize,
    wanted: PathBuf,
    /// Whether the user's own search path leads to it.
    is_bundled: bool,
}

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let (links, failure) = (inquiry.links()?, &inquiry.subject.failure);
    let (said, owners) = (dying_words(failure), inquiry.owners.clone());
    let mut shadowed = shadowed(&links, &inquiry.target().folder);
    if let Some(found) = TOO_OLD.captures(&said) {
        let find = |name| links.loaded_as(name);
        let modules = find(&found[1]).zip(find(&found[3]));
        return Ok(modules.map(|(served, user)| too_old(served, user, &found[2], &shadowed, &links, &owners)));
    }
    if let Some(found) = UNDEFINED.captures(&said) {
        let defines = |path: &Path| Library::open(path).is_some_and(|library| library.defines(&found[1]));
        let clash =
            shadowed.iter().find(|it| defines(&it.wanted) && !defines(&links.modules[it.served].path));
        let missing = format!(
            "{} is undefined, and only the file that was not loaded defines it",
            demangled(&found[1])
        );
        return Ok(clash.map(|clash| describe(clash, &links, &owners).confirmed_if(true).with([missing])));
    }
    let has_failed = |it: &Shadowed| {
        links.modules[it.served].is_in(failure.frames()) && links.modules[it.user].is_in(failure.frames())
    };
    shadowed.sort_by_key(|it| (!has_failed(it), !it.is_bundled));
    for clash in shadowed.iter().take(MAX_EXPERIMENTS) {
        let results =
            inquiry.try_cure(|| Cure::replacing(&links.modules[clash.served].path, &clash.wanted))?;
        let (cause, arms) =
            (describe(clash, &links, &owners), ["with the other file in its place", "with a copy of itself"]);
        let cause = results.judge(cause, arms[0], arms[1]);
        if let Some(cause) = cause.filter(|cause| cause.confirmed || has_failed(clash)) {
            return Ok(Some(cause));
        }
    }
    Ok(None)
}

fn shadowed(links: &Links, folder: &Path) -> Vec<Shadowed> {
    let mut found: Vec<Shadowed> = Vec::new();
    for (user, module) in links.modules.iter().enumerate() {
        let own = own_folders(module, folder);
        for soname in &module.needed {
            // What a module has loaded itself is what its search finds.
            let Some(served) = links.serving(soname).filter(|&at| links.modules[at].parent != Some(user))
            else {
                continue;
            };
            let folders = own.iter().map(PathBuf::as_path).chain(Native::LIBRARY_FOLDERS.map(Path::new));
            let mut files = folders
                .enumerate()
                .filter_map(|(at, folder)| Some((at, folder.join(soname).canonicalize().ok()?)));
            let Some((at, wanted)) = files.next() else { continue };
            let is_new = found.iter().all(|known| (known.served, &known.wanted) != (served, &wanted));
            if is_new && differs(&links.modules[served], &wanted) {
                found.push(Shadowed {
                    soname: soname.clone(),
                    user,
                    served,
                    wanted,
                    is_bundled: at < own.len(),
                });
            }
        }
    }
    found
}

fn own_folders(module: &Module, folder: &Path) -> Vec<PathBuf> {
    let file = if module.parent.is_some() { folder.join(&module.loaded_as) } else { module.path.clone() };
    let origin = file.parent().unwrap_or(folder).to_string_lossy();
    let entries = module.library.iter().flat_map(Library::search_path);
    entries
        .map(|entry| folder.join(entry.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)))
        .collect()
}

fn differs(served: &Module, wanted: &Path) -> bool {
    let both = || served.library.as_ref().zip(Library::open(wanted));
    served.path != wanted && both().is_some_and(|(served, wanted)| served.bytes() != wanted.bytes())
}

fn first_user(served: &Module, links: &Links, owners: &Owners) -> Option<String> {
    Some(format!("it was loaded first, for {}", owners.label(&links.modules[served.parent?].path)))
}

fn describe(clash: &Shadowed, links: &Links, owners: &Owners) -> Cause {
    let (served, user) = (&links.modules[clash.served], owners.label(&links.modules[clash.user].path));
    let summary = format!(
        "{} and {} have one SONAME, {}, so the first also serves {user}, which would have loaded the second",
        owners.long_label(&served.path),
        owners.long_label(&clash.wanted),
        clash.soname,
    );
    let advice = "install versions that bring the same library, or use them in separate processes; a package \
                  can give its copy a SONAME of its own, as auditwheel does";
    Cause::suspected(CauseKind::LibraryClash, summary, advice)
        .between([&served.path, &clash.wanted].map(|path| path.display().to_string()))
        .with(first_user(served, links, owners))
}

fn too_old(
    served: usize,
    user: usize,
    version: &str,
    shadowed: &[Shadowed],
    links: &Links,
    owners: &Owners,
) -> Cause {
    let (old, user) = (&links.modules[served], owners.label(&links.modules[user].path));
    let has_version = |path: &Path| {
        let name = format!("\0{version}\0");
        Library::open(path)
            .is_some_and(|library| memchr::memmem::find(library.bytes(), name.as_bytes()).is_some())
    };
    let newer = shadowed.iter().find(|it| it.served == served && has_version(&it.wanted));
    let summary =
        format!("{} is too old for {user}, which needs its version {version}", owners.long_label(&old.path));
    let cause = match newer.map(|newer| owners.long_label(&newer.wanted)) {
        Some(newer) => Cause::suspected(
            CauseKind::LibraryClash,
            format!("{summary}; it keeps out {newer}, which has that version"),
            "update or remove the older copy, or load the newer one first",
        ),
        None => Cause::suspected(
            CauseKind::LibraryClash,
            summary,
            "update that library, or use a build made for an older system",
        ),
    };
    cause.confirmed_if(true).with(first_user(old, links, owners))
}

pub fn hazards(scene: &Scene) -> Vec<Cause> {
    let shadowed = shadowed(scene.links, &scene.target.folder);
    shadowed
        .iter()
        .filter(|it| it.is_bundled)
        .map(|clash| describe(clash, scene.links, scene.owners))
        .collect()
}

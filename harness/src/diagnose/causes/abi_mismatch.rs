//! An extension was built for another version of CPython than the one that imports it.

use super::{Found, Scene};
use crate::diagnose::experiment::{Claim, Results, Ruling};
use crate::diagnose::inquiry::Effort;
use crate::diagnose::linking::{Links, Module};
use crate::diagnose::phrases::{dying_words, listed, pattern};
use crate::diagnose::{Cause, CauseKind, Inquiry};
use crate::engine::Halt;
use crate::exec::Variant;
use crate::fingerprint::Owners;
use crate::target::{Script, Target};
use crate::triage::telling_frames;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pattern!(FILE_TAG, r"\.cpython-3([0-9]+)");
pattern!(WHEEL_TAG, r"^cp3([0-9]+)-cp3");
pattern!(MISMATCH, r"compiled for Python 3\.([0-9]+)");
pattern!(MISSING, r"([^\s:']+): undefined symbol: (_?Py\w+)");

/// A version of CPython 3.
type Minor = u32;

struct Suspect<'m> {
    module: &'m Module,
    built_for: Minor,
    signs: Vec<String>,
}

fn minor(script: &Script) -> Option<Minor> {
    script.version.split('.').nth(1)?.parse().ok()
}

pub fn explain(inquiry: &mut Inquiry) -> Found {
    let Some(running) = inquiry.target().as_script().and_then(minor) else { return Ok(None) };
    let (links, owners, failure) = (inquiry.links()?, inquiry.owners.clone(), &inquiry.subject.failure);
    let said = dying_words(failure);
    let missing =
        MISSING.captures(&said).and_then(|found| Some((links.loaded_as(&found[1])?, found[2].to_owned())));
    if let Some((at, symbol)) = missing.filter(|(_, symbol)| is_of_another_cpython(symbol, &links)) {
        let module = &links.modules[at];
        let lacks = format!("it needs {symbol}, which CPython 3.{running} does not have");
        let cause = match suspect(module, running, &owners, true) {
            Some(suspect) => describe(&suspect, running, &owners),
            None => mismatch(module, "another CPython".into(), running, &owners),
        };
        return Ok(Some(cause.confirmed_if(true).with([lacks])));
    }
    if let Some(found) = MISMATCH.captures(&said)
        && let Some(module) = links.modules.iter().rev().find(|module| module.is_extension())
    {
        let cause = mismatch(module, format!("CPython 3.{}", &found[1]), running, &owners);
        return Ok(Some(cause.confirmed_if(true).with([format!("it said that it was {}", &found[0])])));
    }
    let mut extensions: Vec<_> = links.modules.iter().filter(|module| module.is_extension()).collect();
    let running_code = telling_frames(failure.frames()).find(|frame| !frame.is_runtime());
    let has_failed = |module: &Module| module.is_in(running_code.map_or(&[], std::slice::from_ref));
    extensions.sort_by_key(|module| (!has_failed(module), !module.is_in(failure.frames())));
    let marked = extensions.iter().find_map(|module| suspect(module, running, &owners, has_failed(module)));
    let Some(suspect) = &marked else {
        let untagged = extensions.iter().find(|module| has_failed(module) && !is_tagged(module));
        return untagged.map_or(Ok(None), |module| by_trial_alone(inquiry, module, running));
    };
    let results = in_its_own_python(inquiry, suspect)?;
    // The rest of the script may not run in that interpreter, so a failure there refutes nothing.
    let cause = describe(suspect, running, &owners).with(counts(&results, suspect, running));
    // Another interpreter changes much else, so it convicts only the extension that was running.
    let has_failed = suspect.module.is_in(failure.frames());
    Ok((has_failed || results.is_upheld()).then(|| cause.confirmed_if(has_failed && results.is_upheld())))
}

/// Whether this interpreter lacks the symbol, but has others of its family. NumPy's `PyArray_API`
/// only looks like one of CPython's.
fn is_of_another_cpython(symbol: &str, links: &Links) -> bool {
    let family = format!("{}_", symbol.trim_start_matches('_').split('_').next().unwrap_or_default());
    let is_kin = |name: &[u8]| name.strip_prefix(b"_").unwrap_or(name).starts_with(family.as_bytes());
    let interpreter =
        links.modules.iter().filter(|module| !module.is_late).flat_map(|module| &module.library);
    let kin: Vec<_> = interpreter.flat_map(|library| library.definitions(is_kin)).collect();
    !kin.is_empty() && kin.iter().all(|(name, _)| name != symbol)
}

fn is_tagged(module: &Module) -> bool {
    module.file_name().contains(".abi3.") || FILE_TAG.is_match(&module.file_name())
}

/// For an extension that does not say what it was built for. That it works in another interpreter
/// has other explanations too, so it stays a suspect.
fn by_trial_alone(inquiry: &mut Inquiry, module: &Module, running: Minor) -> Found {
    let others = inquiry.pythons.iter().filter_map(|python| in_python(inquiry.target(), python));
    let versions: Vec<_> = others.filter_map(|other| minor(other.as_script()?)).collect();
    for built_for in versions.into_iter().filter(|&other| other != running) {
        let suspect = Suspect { module, built_for, signs: vec!["its file name has no version tag".into()] };
        let results = in_its_own_python(inquiry, &suspect)?;
        if results.is_upheld() {
            return Ok(Some(
                describe(&suspect, running, &inquiry.owners).with(counts(&results, &suspect, running)),
            ));
        }
    }
    Ok(None)
}

fn counts(results: &Results, suspect: &Suspect, running: Minor) -> Option<String> {
    results.describe(
        &format!("with the same file in CPython 3.{}", suspect.built_for),
        &format!("in 3.{running}"),
    )
}

/// Sets the wheel's tag, the file's tag and the binary against each other.
fn suspect<'m>(module: &'m Module, running: Minor, owners: &Owners, has_failed: bool) -> Option<Suspect<'m>> {
    let name = module.file_name();
    // The stable ABI may well be built with the headers of any version.
    (!name.contains(".abi3.")).then_some(())?;
    let tagged = |pattern: &regex::Regex, text: &str| pattern.captures(text)?[1].parse::<Minor>().ok();
    let tags =
        owners.of(&module.path).and_then(|package| package.wheel).map(|wheel| wheel.tags).unwrap_or_default();
    let (of_file, of_wheel) = (tagged(&FILE_TAG, &name), tags.iter().find_map(|tag| tagged(&WHEEL_TAG, tag)));
    // Reading a whole binary is slow, and two tags that agree with the interpreter are rarely wrong.
    (has_failed || of_file != Some(running) || of_wheel != Some(running)).then_some(())?;
    let library = module.library.as_ref()?;
    // What the code itself holds says more than the debug information of one of its parts.
    let marks =
        [library.loaded_bytes(), library.bytes()].into_iter().map(marks).find(|marks| !marks.is_empty());
    let marks = marks.unwrap_or_default();
    if marks.iter().any(|(minor, _)| *minor == running) || tags.iter().any(|tag| tag.contains("-abi3-")) {
        return None;
    }
    let built_for =
        marks.first().map(|(minor, _)| *minor).or(of_wheel).or(of_file).filter(|&minor| minor != running)?;
    let signs = [
        marks.first().map(|(_, text)| format!("the binary holds the text `{text}`")),
        Some(of_file.map_or("its file name has no version tag".into(), |minor| {
            format!("its file name is tagged for 3.{minor}")
        })),
        (!tags.is_empty()).then(|| format!("its wheel is tagged {}", listed(tags))),
    ];
    Some(Suspect { module, built_for, signs: signs.into_iter().flatten().collect() })
}

/// What a build leaves behind of its interpreter: the path of a header, or the name of its library.
fn marks(bytes: &[u8]) -> Vec<(Minor, String)> {
    static MARK: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        regex::bytes::Regex::new(r"(?:include/|lib)python3\.([0-9]{1,2})").expect("a valid pattern")
    });
    let mark = |found: regex::bytes::Captures| {
        Some((str::from_utf8(&found[1]).ok()?.parse().ok()?, String::from_utf8_lossy(&found[0]).into_owned()))
    };
    MARK.captures_iter(bytes).filter_map(mark).take(1000).collect()
}

fn in_its_own_python(inquiry: &mut Inquiry, suspect: &Suspect) -> Result<Results, Halt> {
    if !inquiry.may_experiment() {
        return Ok(Ruling::Unknown.into());
    }
    let Some(target) = retargeted(inquiry.target(), inquiry.pythons, suspect.built_for) else {
        let reason =
            format!("give `stressrun explain` a CPython 3.{} with --other-python", suspect.built_for);
        return Ok(Ruling::Impossible(reason).into());
    };
    let site =
        inquiry.owners.of(&suspect.module.path).and_then(|package| package.wheel).map(|wheel| wheel.site);
    let own = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let folders =
        site.into_iter().chain(std::env::split_paths(&own).filter(|it| it.components().count() > 0));
    let path = std::env::join_paths(folders).unwrap_or_default().to_string_lossy().into_owned();
    let variables = [("PYTHONPATH".into(), path), ("PYTHONDONTWRITEBYTECODE".into(), "1".into())];
    let sham = inquiry.changing(|plan| plan.env.extend(variables));
    let treated = sham.clone().on(&Variant::new(target));
    let request = treated.clone();
    let Some((links, _)) = inquiry.attempt(Effort::Experiment, |engine| Links::record(engine, request))?
    else {
        return Ok(Ruling::Unknown.into());
    };
    if links.modules.iter().all(|module| module.path != suspect.module.path) {
        let reason = format!("CPython 3.{} does not get as far as loading it", suspect.built_for);
        return Ok(Ruling::Impossible(reason).into());
    }
    inquiry.experiment(Claim::Cures, treated, sham)
}

/// The same script in another version: one that was given, one on the path, or one that is
/// installed beside the present one, as pyenv and uv do it.
fn retargeted(target: &Target, given: &[PathBuf], wanted: Minor) -> Option<Target> {
    let (script, name) = (target.as_script()?, format!("python3.{wanted}"));
    let real = script.python.canonicalize().ok()?;
    let siblings =
        real.ancestors().nth(3).filter(|all| *all != Path::new("/")).and_then(|all| all.read_dir().ok());
    let siblings = siblings.into_iter().flatten().flatten().map(|entry| entry.path().join("bin").join(&name));
    let is_installed = |python: &PathBuf| python.is_file() && real.ancestors().nth(3).is_some_and(is_managed);
    let pythons = given.iter().cloned().chain(which::which(&name)).chain(siblings.filter(is_installed));
    pythons
        .filter_map(|python| in_python(target, &python))
        .find(|other| other.as_script().and_then(minor) == Some(wanted))
}

fn in_python(target: &Target, python: &Path) -> Option<Target> {
    let script = target.as_script()?;
    let other = Target::script(&target.folder, &script.path, script.args.clone(), Some(python)).ok()?;
    Some(Target { rules: target.rules.clone(), ..other })
}

/// Whether a folder is one in which a version manager keeps its interpreters, and nothing else.
fn is_managed(folder: &Path) -> bool {
    folder.ends_with("versions") || folder.ends_with("uv/python")
}

fn describe(suspect: &Suspect, running: Minor, owners: &Owners) -> Cause {
    mismatch(suspect.module, format!("CPython 3.{}", suspect.built_for), running, owners)
        .with(suspect.signs.clone())
}

fn mismatch(module: &Module, built_for: String, running: Minor, owners: &Owners) -> Cause {
    Cause::suspected(
        CauseKind::AbiMismatch,
        format!("{} was built for {built_for}, and runs here in 3.{running}", owners.label(&module.path)),
        format!(
            "use {built_for}, or a build for 3.{running}; the package should tag its wheel and its file with the version"
        ),
    )
}

pub fn hazards(scene: &Scene) -> Vec<Cause> {
    let Some(running) = scene.target.as_script().and_then(minor) else { return Vec::new() };
    let extensions = scene.links.modules.iter().filter(|module| module.is_extension());
    let suspects = extensions.filter_map(|module| suspect(module, running, scene.owners, false));
    suspects.map(|suspect| describe(&suspect, running, scene.owners)).collect()
}

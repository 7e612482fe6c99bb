//! No module of the crate depends on itself through its siblings, and only the platform layer knows the platform.

use crate::support::repository;
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

type Module = Vec<String>;

static PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^;]*)\})?").unwrap());

/// Each source file's module path and text, without the tests, which may use anything.
fn sources(folder: &Path, module: &[String], found: &mut Vec<(Module, String)>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let inner = [module, &[stem.to_owned()][..usize::from(!["mod", "lib"].contains(&stem))]].concat();
        if path.is_dir() && stem != "tests" {
            sources(&path, &inner, found);
        } else if path.extension().is_some_and(|it| it == "rs") && !stem.ends_with("tests") {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found.push((inner, code.filter(|line| !line.trim_start().starts_with("//")).collect()));
        }
    }
}

/// The paths that begin with `crate` or `super`, with one level of braces spelled out.
fn paths_in(module: &Module, text: &str) -> Vec<Module> {
    let resolve = |path: &str| {
        path.split("::").map(str::trim).fold(module.clone(), |mut so_far, word| {
            match word {
                "crate" => so_far.clear(),
                "super" => _ = so_far.pop(),
                word => so_far.push(word.into()),
            }
            so_far
        })
    };
    let spelled = PATH.captures_iter(text).flat_map(|found| {
        let items = found.get(2).map_or("", |items| items.as_str()).split(',');
        items.map(|item| resolve(&format!("{}::{item}", &found[1]))).collect::<Vec<_>>()
    });
    spelled.collect()
}

/// What is left once every module that depends on none of the rest has been taken away.
fn cycles(mut uses: BTreeMap<Module, BTreeSet<Module>>) -> BTreeMap<Module, BTreeSet<Module>> {
    while let Some(free) =
        uses.iter().find(|(_, used)| used.iter().all(|it| !uses.contains_key(it))).map(|(it, _)| it.clone())
    {
        uses.remove(&free);
    }
    uses
}

fn uses_among_siblings(sources: &[(Module, String)]) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, text) in sources {
        for path in paths_in(module, text) {
            let shared = std::iter::zip(module, &path).take_while(|(ours, theirs)| ours == theirs).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared)) {
                uses.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    uses
}

#[test]
fn no_modules_depend_on_each_other() {
    let mut found = Vec::new();
    sources(&repository().join("harness/src"), &[], &mut found);
    assert_eq!(cycles(uses_among_siblings(&found)), BTreeMap::new());

    found.push((vec!["plan".into(), "new".into()], "use crate::{store, target};".into()));
    assert!(cycles(uses_among_siblings(&found)).contains_key(&vec!["plan".to_owned()]));
}

#[test]
fn only_the_platform_layer_knows_the_processor_or_the_kernel() {
    let knows = Regex::new(
        r"target_(arch|os)\b|::SYS_|\basm!|\b(procfs|iced_x86|disarm64|ptrace)::|/proc/(self|sys|\{)",
    )
    .unwrap();
    let mut found = Vec::new();
    sources(&repository().join("harness/src"), &[], &mut found);
    found.retain(|(_, text)| knows.is_match(text));
    let (inside, outside): (Vec<_>, Vec<_>) = found
        .iter()
        .map(|(module, _)| module.join("::"))
        .partition(|name| name.starts_with("arch") || name.starts_with("exec::system"));
    assert!(outside.is_empty() && !inside.is_empty(), "{outside:?}");
}

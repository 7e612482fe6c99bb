//! What differs between two fingerprints, ranked by how often such a difference explains a failure.

use super::{Fingerprint, LoadedFile};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// Such as "glibc", "package numpy" or "libvocab.so".
    pub what: String,
    pub a: String,
    pub b: String,
    #[serde(skip)]
    rank: Rank,
}

/// The likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Architecture,
    Emulation,
    PythonSeries,
    Package,
    Rebuilt,
    OnOneSide,
    Glibc,
    CpuFeatures,
    Variable,
    PythonBuild,
    CpuCount,
    Platform,
}

const ABSENT: &str = "not loaded";

#[derive(Default)]
struct List(Vec<Difference>);

impl List {
    /// What is not known on one side does not differ.
    fn add(&mut self, rank: Rank, what: &str, [a, b]: [String; 2]) {
        if a != b && !a.is_empty() && !b.is_empty() {
            self.0.push(Difference { what: what.into(), a, b, rank });
        }
    }
}

impl Fingerprint {
    /// The likeliest to matter come first.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let (both, mut list) = ([self, other], List::default());
        let series = both.map(|it| it.python.split('.').take(2).collect::<Vec<_>>());
        let python = if series[0] == series[1] { Rank::PythonBuild } else { Rank::PythonSeries };
        list.add(Rank::Architecture, "architecture", both.map(|it| it.architecture.clone()));
        list.add(Rank::Emulation, "emulation", both.map(|it| it.emulation.clone()));
        list.add(python, "python", both.map(|it| it.python.clone()));
        list.add(Rank::Glibc, "glibc", both.map(|it| it.glibc.clone()));
        list.add(
            Rank::CpuFeatures,
            "CPU features",
            [extra_features(self, other), extra_features(other, self)],
        );
        list.add(
            Rank::CpuCount,
            "CPUs",
            both.map(|it| if it.cpus > 0 { it.cpus.to_string() } else { String::new() }),
        );
        list.add(Rank::Platform, "kernel", both.map(|it| it.kernel.clone()));
        list.add(Rank::Platform, "system", both.map(|it| it.system.clone()));
        list.add(Rank::Platform, "CPU", both.map(|it| it.cpu.clone()));
        for name in keys(both.map(|it| &it.variables)) {
            let value =
                |it: &Self| it.variables.get(name).map_or("unset".into(), |value| format!("`{value}`"));
            list.add(Rank::Variable, name, both.map(value));
        }
        if both.iter().all(|it| !it.libraries.is_empty()) {
            compare_files(both.map(|it| &it.libraries), python == Rank::PythonSeries, &mut list);
        }
        list.0.sort_by_key(|difference| difference.rank);
        list.0
    }

    /// Without the files that only one side loaded. Those also vary from run to run on one machine,
    /// as when a crash comes before an import.
    pub fn changes(&self, other: &Self) -> Vec<Difference> {
        self.differences(other).into_iter().filter(|it| it.a != ABSENT && it.b != ABSENT).collect()
    }
}

fn extra_features(of: &Fingerprint, other: &Fingerprint) -> String {
    let extra: Vec<_> = of.cpu_features.difference(&other.cpu_features).map(String::as_str).collect();
    match extra[..] {
        _ if of.cpu_features.is_empty() => String::new(),
        [] => "none that the other lacks".into(),
        _ => extra.join(" "),
    }
}

fn keys<T>(maps: [&BTreeMap<String, T>; 2]) -> BTreeSet<&String> {
    maps.into_iter().flat_map(BTreeMap::keys).collect()
}

/// A package whose version differs speaks for its files.
fn compare_files(both: [&BTreeMap<String, LoadedFile>; 2], is_other_python: bool, list: &mut List) {
    let versions = both.map(|files| {
        files
            .values()
            .filter_map(|file| file.package.clone().zip(file.version.clone()))
            .collect::<BTreeMap<_, _>>()
    });
    let is_in_both = |package: &String| versions.iter().all(|versions| versions.contains_key(package));
    for package in keys(versions.each_ref()) {
        let sides = versions.each_ref().map(|it| it.get(package).map_or(ABSENT.into(), String::clone));
        list.add(
            if is_in_both(package) { Rank::Package } else { Rank::OnOneSide },
            &format!("package {package}"),
            sides,
        );
    }
    for name in keys(both) {
        let files = both.map(|files| files.get(name));
        let mut packages = files.iter().flatten().map(|file| file.package.as_ref());
        let is_spoken_for =
            packages.all(|package| package.is_some_and(|it| versions[0].get(it) != versions[1].get(it)));
        match files {
            _ if is_spoken_for => {}
            [Some(a), Some(b)] => list.add(Rank::Rebuilt, name, identities([a, b])),
            // Each version of CPython has its own names for these.
            _ if is_other_python && (name.contains(".cpython-") || name.contains("python3")) => {}
            _ => list.add(Rank::OnOneSide, name, files.map(|file| file.map_or(ABSENT, |_| "loaded").into())),
        }
    }
}

/// Stripping a file changes its digest, and leaves its build ID.
fn identities(files: [&LoadedFile; 2]) -> [String; 2] {
    let short = |label: &str, hex: &Option<String>| {
        hex.as_ref()
            .map_or(String::new(), |hex| format!("{label} {}", hex.chars().take(12).collect::<String>()))
    };
    match files.map(|file| &file.build_id) {
        [Some(a), Some(b)] if a != b => files.map(|file| short("build", &file.build_id)),
        _ => files.map(|file| short("SHA-256", &file.sha256)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(glibc: &str, files: &[(&str, &str, &str)]) -> Fingerprint {
        let file = |&(name, package, sha256): &(&str, &str, &str)| {
            let (package, version) =
                package.split_once(' ').map(|(name, at)| (name.into(), at.into())).unzip();
            (name.into(), LoadedFile { package, version, sha256: Some(sha256.into()), build_id: None })
        };
        let (glibc, kernel) = (glibc.into(), format!("with {glibc}"));
        Fingerprint { glibc, kernel, libraries: files.iter().map(file).collect(), ..Fingerprint::default() }
    }

    #[test]
    fn packages_come_before_the_platform_and_speak_for_their_files() {
        let a = machine("2.31", &[("np/a.so", "np 1", "1"), ("np/old.so", "np 1", "2"), ("main", "", "3")]);
        let b = machine("2.36", &[("np/a.so", "np 2", "4"), ("main", "", "5"), ("libextra.so", "", "6")]);
        let named = |list: Vec<Difference>| list.into_iter().map(|it| it.what).collect::<Vec<_>>();
        assert_eq!(named(a.differences(&b)), ["package np", "main", "libextra.so", "glibc", "kernel"]);
        assert_eq!(named(a.changes(&b)), ["package np", "main", "glibc", "kernel"]);
        assert_eq!(a.differences(&a), []);
        assert_eq!(a.differences(&Fingerprint::default()), []);
    }
}

//! What a run ran on: the machine, the interpreter and the loaded libraries.
//!
//! Fingerprints get pasted in public, so one holds no path, no host or user name, and no value of a
//! variable that is not on a short list.

mod anchors;
mod difference;
mod files;
mod machine;
mod owner;

pub use anchors::{Anchor, aims, anchors};
pub use difference::Difference;
pub use files::identify;
pub use owner::Owners;
#[cfg(any(fuzzing, test))]
pub use owner::fuzz_manifest;

use crate::target::{Program, Target};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// A field that is empty is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fingerprint {
    /// Such as "Debian GNU/Linux 12 (bookworm)".
    pub system: String,
    pub kernel: String,
    pub glibc: String,
    pub architecture: String,
    pub cpu: String,
    /// How many may be used.
    pub cpus: usize,
    pub cpu_features: BTreeSet<String>,
    /// What stands in for the CPU that stressrun itself runs on, or "none".
    pub emulation: String,
    /// `sys.version`, with the ABI flags.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub python: String,
    pub variables: BTreeMap<String, String>,
    /// The program too. Each goes by its path within its wheel, or else by its file name.
    pub libraries: BTreeMap<String, LoadedFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadedFile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// Nothing where the file cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl Fingerprint {
    /// Reads the libraries on another thread, so that a later fingerprint does not have to wait for them.
    pub fn prepare(libraries: BTreeSet<PathBuf>) {
        _ = std::thread::Builder::new().spawn(move || libraries.iter().for_each(|path| drop(identify(path))));
    }

    /// With no interpreter and no libraries.
    pub fn of_machine() -> Self {
        machine::describe()
    }

    /// `loaded` holds the files that the target was seen to load.
    pub fn of(target: &Target, loaded: &BTreeSet<PathBuf>) -> Self {
        // These count even where nothing could be seen, as without ptrace.
        let named: Vec<PathBuf> = match &target.program {
            Program::Script(script) => vec![script.python.clone()],
            Program::Command { executable, .. } => vec![executable.clone()],
            Program::Suite(suite) => suite.units.iter().map(|unit| unit.invocation.program.clone()).collect(),
            Program::Libraries(paths) => paths.iter().map(PathBuf::from).collect(),
        };
        let paths =
            named.iter().chain(loaded).filter_map(|path| target.folder.join(path).canonicalize().ok());
        // The process that opens a list of libraries is stressrun's own.
        let own = std::env::current_exe().ok().filter(|_| matches!(target.program, Program::Libraries(_)));
        let of_suite = target.as_suite().and_then(|suite| suite.python.as_ref());
        Self {
            python: target
                .as_script()
                .map(|script| &script.build)
                .or(of_suite.map(|it| &it.build))
                .cloned()
                .unwrap_or_default(),
            libraries: files::describe(&paths.filter(|path| Some(path) != own.as_ref()).collect()),
            ..Self::of_machine()
        }
    }
}

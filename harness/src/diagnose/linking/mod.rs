//! What the dynamic loader really did in one run: the files that it loaded, and the bindings that
//! it made between them.

mod log;
pub mod sharing;
pub mod unshare;

use crate::engine::{Engine, Halt, Trial};
use crate::exec::Request;
use crate::exec::inspect::{Frame, Library};
use crate::exec::recipe::{DESTRUCTOR_LOG, LOADER_LOG};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

/// Modules are named by their places in `modules`.
#[derive(Default)]
pub struct Links {
    /// In the order of loading, so the program comes first.
    pub modules: Vec<Module>,
    /// Only those from one module to another.
    pub bindings: BTreeSet<Binding>,
    /// Objects for which two modules each registered a destructor.
    pub destroyed_twice: Vec<(String, [usize; 2])>,
}

pub struct Module {
    /// With no link in it.
    pub path: PathBuf,
    /// As the loader names it.
    pub loaded_as: String,
    /// What was asked for: a path, or a name to search for.
    pub requested: String,
    /// The module that needed it or opened it.
    pub parent: Option<usize>,
    /// Whether it came after the program had started.
    pub is_late: bool,
    /// Nothing where the file cannot be read.
    pub library: Option<Library>,
    pub needed: Vec<String>,
    soname: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub user: usize,
    pub provider: usize,
    pub symbol: String,
}

impl Module {
    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether the loader takes it for any library that is needed under this name.
    pub fn answers_to(&self, name: &str) -> bool {
        self.requested == name || self.soname.as_deref() == Some(name)
    }

    /// Whether it is the C or C++ runtime, an allocator, or stressrun's own.
    pub fn is_system(&self) -> bool {
        crate::exec::is_preloaded(&self.loaded_as)
            || Frame { module: self.file_name(), ..Frame::default() }.is_system()
    }

    pub fn is_extension(&self) -> bool {
        let stem =
            self.loaded_as.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default();
        self.is_late
            && self.library.as_ref().is_some_and(|library| library.defines(&format!("PyInit_{stem}")))
    }

    pub fn is_in(&self, frames: &[Frame]) -> bool {
        frames.iter().any(|frame| self.path == Path::new(&frame.path))
    }
}

impl Links {
    /// Runs a request once. Of a target's processes it keeps the one that failed, or else the one
    /// that linked most.
    pub fn record(engine: &mut Engine, request: Request) -> Result<(Self, Trial), Halt> {
        let folder = tempfile::Builder::new().prefix("stressrun-").tempdir()?;
        let request = Request { linking_log: Some(folder.path().into()), ..request };
        let trial = engine.inspect("record what the loader does", request)?;
        let failed = trial.failure().and_then(|failure| failure.threads.first()).map(|thread| thread.process);
        let logs = fs::read_dir(folder.path())?.flatten().filter_map(|entry| {
            let process = entry.file_name().to_str()?.strip_prefix(LOADER_LOG)?.get(1..)?.parse().ok()?;
            Some((Some(process) == failed, entry.metadata().ok()?.len(), entry.path()))
        });
        let Some((.., path)) = logs.max() else { return Ok((Self::default(), trial)) };
        let mut links =
            log::read(BufReader::new(File::open(path)?), &engine.variant_of(&trial.request).target.folder);
        let twice = fs::read_to_string(folder.path().join(DESTRUCTOR_LOG)).unwrap_or_default();
        links.destroyed_twice = twice.lines().filter_map(|line| links.destroyed_by(line)).collect();
        links.destroyed_twice.dedup();
        Ok((links, trial))
    }

    fn destroyed_by(&self, line: &str) -> Option<(String, [usize; 2])> {
        let [symbol, first, second] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
        Some((symbol.into(), [self.loaded_as(first)?, self.loaded_as(second)?]))
    }

    pub fn loaded_as(&self, name: &str) -> Option<usize> {
        self.modules.iter().position(|module| module.loaded_as == name)
    }

    /// The module that serves a `DT_NEEDED` entry.
    pub fn serving(&self, name: &str) -> Option<usize> {
        self.modules.iter().position(|module| module.answers_to(name))
    }

    /// Whether `from` needs `to`, itself or through others.
    pub fn depends_on(&self, from: usize, to: usize) -> bool {
        let (mut seen, mut waiting) = (BTreeSet::from([from]), vec![from]);
        while let Some(module) = waiting.pop() {
            let needed = self.modules[module].needed.iter().filter_map(|name| self.serving(name));
            waiting.extend(needed.filter(|&needed| seen.insert(needed)));
        }
        seen.contains(&to)
    }
}

#[cfg(any(fuzzing, test))]
pub fn fuzz_loader_log(text: &str) {
    // The reader opens the files that the log names, so no name may lead out of a folder that is not there.
    let text = text.replace('/', "_/");
    let links = log::read(text.as_bytes(), Path::new("/absent"));
    text.lines().filter_map(|line| links.destroyed_by(line)).for_each(drop);
}

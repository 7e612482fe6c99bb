//! Reads a case, and finds its program on this machine.

use super::{Case, CaseFile, FILE, LOCAL_FILE, LocalFile, architecture, relative};
use crate::store::{StoreError, TargetSpec, failed_to, fingerprint, invalid, read};
use crate::target::{Target, uv};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A case that has been read. Its target has not been looked at, and may not exist.
#[derive(Clone)]
pub struct Located {
    /// Absolute.
    pub folder: PathBuf,
    pub file: CaseFile,
    /// Where the target runs.
    pub working: PathBuf,
    pub(super) is_moved: bool,
    file_path: PathBuf,
    local_python: Option<PathBuf>,
    /// What is lost because it comes from another architecture.
    loss: Option<String>,
}

impl Case {
    pub fn locate(path: &Path) -> Result<Located, StoreError> {
        if !Self::is_at(path) {
            return Err(invalid(path, format!("not a case; a case is a folder that holds {FILE}")));
        }
        let file_path = Self::file_at(path);
        let mut file: CaseFile = read(&file_path)?;
        for (key, seconds) in [("timeout", file.timeout), ("time", file.time)] {
            if seconds.is_some_and(|seconds| seconds <= 0.0 || Duration::try_from_secs_f64(seconds).is_err())
            {
                return Err(invalid(&file_path, format!("`{key}` must be a positive number of seconds")));
            }
        }
        let mut folder = file_path.canonicalize().map_err(failed_to("read", &file_path))?;
        folder.pop();
        if let Some(input) = file.stdin.as_ref().map(|name| folder.join(name)) {
            file.target.rules.stdin = Some(std::fs::read(&input).map_err(failed_to("read", &input))?.into());
        }
        let local = Some(folder.join(LOCAL_FILE)).filter(|local| local.exists());
        let local: LocalFile = local.map(|local| read(&local)).transpose()?.unwrap_or_default();
        let working = working_folder(&folder, &file, local.folder);
        if let Some(bundle) = &file.bundle {
            bundle.repair(&folder, &working);
        }
        let local_python = local.python.filter(|python| python.exists());
        let loss = architecture::carry_over(&mut file);
        Ok(Located { folder, file, working, file_path, local_python, loss, is_moved: false })
    }
}

impl Located {
    /// A target that is named on the command line, as a case with no plan.
    pub fn unsaved(target: TargetSpec, folder: PathBuf) -> Self {
        let file = CaseFile { target, ..CaseFile::default() };
        Self {
            working: folder.clone(),
            file_path: folder.clone(),
            folder,
            file,
            local_python: None,
            loss: None,
            is_moved: false,
        }
    }

    /// Runs another build: the one in `folder`.
    pub fn move_to(&mut self, folder: &Path) {
        let working = self.working.canonicalize().unwrap_or(self.working.clone());
        // A script that was not shrunk is the project's own, and each build has its copy.
        let own = self.script().filter(|_| self.file.bundle.is_none());
        let own =
            own.map(|script| folder.join(relative(&script, &working))).filter(|script| script.is_file());
        if let Some(script) = own {
            self.file.target.script = Some(script.to_string_lossy().into_owned());
        }
        (self.working, self.is_moved) = (folder.into(), true);
    }

    pub fn script(&self) -> Option<PathBuf> {
        Some(self.folder.join(self.file.target.script.as_ref()?))
    }

    /// The interpreter that the case names or ran in. One that was built for an older header of
    /// `script` would hide a fix that changed a pin.
    pub fn known_python(&self, script: &Path) -> Option<PathBuf> {
        let stated = self.file.target.python.as_ref().map(|python| {
            if python.components().count() > 1 { self.folder.join(python) } else { python.clone() }
        });
        let is_current =
            |python: &PathBuf| !uv::is_outdated(python, &std::fs::read(script).unwrap_or_default());
        stated.or_else(|| self.local_python.clone().filter(is_current))
    }

    /// `script` replaces the case's own.
    pub(super) fn spec(&self, script: Option<&Path>, python: Option<&Path>) -> TargetSpec {
        let script = script.map(PathBuf::from).or_else(|| self.script());
        let known = || self.known_python(&self.working.join(script.as_ref()?));
        TargetSpec {
            python: python.map(PathBuf::from).or_else(known),
            script: script.map(|script| script.to_string_lossy().into_owned()),
            folder: Some(self.working.clone()),
            ..self.file.target.clone()
        }
    }

    pub(super) fn open_script(
        self,
        script: Option<&Path>,
        python: Option<&Path>,
    ) -> Result<Case, StoreError> {
        let target = self.spec(script, python).open()?;
        self.file.plan.validate(&target.steps).map_err(|problem| invalid(&self.file_path, problem))?;
        self.with_target(target)
    }

    pub(super) fn with_target(self, mut target: Target) -> Result<Case, StoreError> {
        target.notes.extend(self.loss);
        let fingerprint = Some(self.folder.join(fingerprint::FILE)).filter(|file| file.exists());
        let fingerprint = fingerprint.map(|file| fingerprint::read(&file)).transpose()?;
        Ok(Case { folder: self.folder, file: self.file, target, fingerprint })
    }
}

/// The folders above a case, as far as its repository or else the current folder.
fn project_folders(case: &Path) -> Vec<PathBuf> {
    let repository = case.ancestors().find(|folder| folder.join(".git").exists()).map(PathBuf::from);
    let Some(top) = repository.or_else(|| std::env::current_dir().ok()) else { return Vec::new() };
    case.ancestors().skip(1).take_while(|folder| folder.starts_with(&top)).map(PathBuf::from).collect()
}

/// A case that moved with its project finds it by the relative path, one that moved within it by
/// looking upward, and one that left it by the absolute path. A file that the target names tells
/// which it was.
fn working_folder(case: &Path, file: &CaseFile, local: Option<PathBuf>) -> PathBuf {
    let stated = case.join(file.target.folder.as_deref().unwrap_or(Path::new(".")));
    let words = file.target.command.iter().chain(&file.target.load).map(Path::new);
    let landmarks: Vec<_> = file
        .bundle
        .iter()
        .map(|bundle| bundle.original.as_path())
        .chain(words)
        .filter(|path| path.is_relative())
        .collect();
    let score =
        |folder: &PathBuf| landmarks.iter().filter(|landmark| folder.join(landmark).is_file()).count();
    // A case that was written by hand says where its program is, and means it.
    let above = if file.measured.is_some() { project_folders(case) } else { Vec::new() };
    // Of equals the last wins, and a folder that shows no landmark wins only by being the known one.
    let candidates = [stated.clone()].into_iter().chain(above).chain(local.clone());
    let best = candidates.rev().filter(|folder| score(folder) > 0).max_by_key(score);
    let is_written = file.measured.is_none() && local.is_none();
    let fallback = [local, Some(stated.clone()).filter(|_| file.bundle.is_none())]
        .into_iter()
        .flatten()
        .find(|folder| folder.is_dir());
    best.or(fallback).unwrap_or_else(|| if is_written { stated } else { case.into() })
}

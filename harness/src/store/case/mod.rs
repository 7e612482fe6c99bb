//! A case: a finding, shrunk and saved as a folder.

mod bundle;
mod repro;
mod shell;

pub use bundle::Bundle;
pub use repro::{Home, Repro};

use super::fingerprint::{self, FingerprintFile};
use super::{FORMAT, StoreError, TargetSpec, failed_to, invalid};
use crate::explain::fingerprint::Fingerprint;
use crate::plan::{Factor, Plan, is_default};
use crate::target::{Program, Target};
use crate::triage::Signature;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

const FILE: &str = "case.toml";
const LOCAL_FILE: &str = "local.toml";
const SCRIPT: &str = "repro.py";

/// `case.toml`. Its paths are relative: `script` and `folder` to the case, the rest to `folder`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaseFile {
    pub format: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub title: String,
    /// In seconds, for each trial.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<f64>,
    /// Whether copies of the target collide, and so must run one at a time.
    #[serde(skip_serializing_if = "is_default")]
    pub serial: bool,
    pub target: TargetSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Bundle>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Plan,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Measured {
    pub trials: u64,
    pub failures: u64,
    pub needs: Vec<Factor>,
    pub conditions: Vec<String>,
}

/// `local.toml`: what holds only on the machine that made the case.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LocalFile {
    format: u32,
    folder: Option<PathBuf>,
    python: Option<PathBuf>,
}

pub struct Case {
    /// Absolute.
    pub folder: PathBuf,
    pub file: CaseFile,
    pub target: Target,
    /// Of where it was saved. A case that was written by hand has none.
    pub fingerprint: Option<Fingerprint>,
}

impl Case {
    /// Saves `target` as `file.plan` runs it. The plan's order and cuts go into the saved program.
    /// `opened` lists the files that it reads.
    pub fn create(
        folder: &Path,
        target: &Target,
        mut file: CaseFile,
        opened: &[PathBuf],
        home: Home,
    ) -> Result<Self, StoreError> {
        if folder.join(FILE).exists() {
            fs::remove_dir_all(folder).map_err(failed_to("replace", folder))?;
        }
        let folder = fs::create_dir_all(folder)
            .and_then(|()| folder.canonicalize())
            .map_err(failed_to("create", folder))?;
        let local = LocalFile {
            format: FORMAT,
            folder: Some(target.folder.clone()),
            python: TargetSpec::of(target).python,
        };
        file.format = FORMAT;
        file.target = TargetSpec {
            folder: Some(relative(&target.folder, &folder)),
            python: None,
            ..TargetSpec::of(target)
        };
        match &target.program {
            Program::Script(script) => {
                let original = target.folder.join(&script.path);
                let repro = Repro::new(target, &file.plan);
                super::write(
                    &folder.join(SCRIPT),
                    repro.file(script, home, &relative(&original, &folder)).as_bytes(),
                    0o666,
                )?;
                file.plan = repro.plan(script, home);
                file.target.script = Some(SCRIPT.into());
                file.bundle = Some(Bundle::gather(&folder, target, &original, opened)?);
            }
            Program::Libraries(paths) => (file.target.load, file.plan) = repro::libraries(paths, &file.plan),
            Program::Command { .. } => {}
        }
        super::write_toml(
            &folder.join(LOCAL_FILE),
            "Where this case ran. It holds on this machine only.",
            &local,
        )?;
        super::write(&folder.join(".gitignore"), format!("{LOCAL_FILE}\n__pycache__/\n").as_bytes(), 0o666)?;
        write_file(&folder, &file)?;
        Self::open(&folder, None)
    }

    pub fn is_at(path: &Path) -> bool {
        path.join(FILE).exists()
            || path.is_file() && path.extension().is_some_and(|extension| extension == "toml")
    }

    /// `path` is the folder or its TOML file. `python` replaces the interpreter that it ran in.
    pub fn open(path: &Path, python: Option<&Path>) -> Result<Self, StoreError> {
        let file_path = if path.is_dir() { path.join(FILE) } else { path.into() };
        if !Self::is_at(path) {
            return Err(invalid(path, format!("not a case; a case is a folder that holds {FILE}")));
        }
        let file: CaseFile = super::read(&file_path)?;
        let mut folder = file_path.canonicalize().map_err(failed_to("read", &file_path))?;
        folder.pop();
        let local = Some(folder.join(LOCAL_FILE)).filter(|local| local.exists());
        let local: LocalFile = local.map(|local| super::read(&local)).transpose()?.unwrap_or_default();

        let working = working_folder(&folder, &file, local.folder);
        if let Some(bundle) = &file.bundle {
            bundle.repair(&folder, &working);
        }
        let known =
            file.target.python.as_ref().map(|python| {
                if python.components().count() > 1 { folder.join(python) } else { python.clone() }
            });
        let spec = TargetSpec {
            script: file
                .target
                .script
                .as_ref()
                .map(|script| folder.join(script).to_string_lossy().into_owned()),
            python: python.map(PathBuf::from).or(known).or(local.python.filter(|python| python.exists())),
            folder: Some(working),
            ..file.target.clone()
        };
        let target = spec.open()?;
        file.plan.validate(&target.steps).map_err(|problem| invalid(&file_path, problem))?;
        if file.timeout.is_some_and(|seconds| seconds <= 0.0 || Duration::try_from_secs_f64(seconds).is_err())
        {
            return Err(invalid(&file_path, "`timeout` must be a positive number of seconds"));
        }
        let fingerprint = Some(folder.join(fingerprint::FILE)).filter(|file| file.exists());
        let fingerprint = fingerprint.map(|file| fingerprint::read(&file)).transpose()?;
        Ok(Self { folder, file, target, fingerprint })
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.file.timeout.map(Duration::from_secs_f64)
    }

    /// Writes `file` again, and the shell script that goes with it.
    pub fn save(&self) -> Result<(), StoreError> {
        write_file(&self.folder, &self.file)?;
        if let Some(known) = self.fingerprint.clone() {
            super::write_json(&self.folder.join(fingerprint::FILE), &FingerprintFile::from(known))?;
        }
        super::write(&self.folder.join("repro.sh"), shell::script(self).as_bytes(), 0o777)
    }
}

fn write_file(folder: &Path, file: &CaseFile) -> Result<(), StoreError> {
    super::write_toml(&folder.join(FILE), "Run it with `stressrun replay` and this folder.", file)
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    pathdiff::diff_paths(path, base).filter(|path| !path.as_os_str().is_empty()).unwrap_or_else(|| ".".into())
}

/// A case that moved with its project finds it by the relative path, and one that moved alone by
/// the absolute one. A file that the target names tells which it was.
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
    // Of equals the last wins, and a folder that shows no landmark wins only by being the known one.
    let best = [Some(stated.clone()), local.clone()]
        .into_iter()
        .flatten()
        .rev()
        .filter(|folder| score(folder) > 0)
        .max_by_key(score);
    let fallback = [local, Some(stated).filter(|_| file.bundle.is_none())]
        .into_iter()
        .flatten()
        .find(|folder| folder.is_dir());
    best.or(fallback).unwrap_or_else(|| case.into())
}

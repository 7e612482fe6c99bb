//! A case: a finding, shrunk and saved as a folder.

mod architecture;
mod bundle;
mod current;
mod expect;
mod locate;
mod moving;
mod replacement;
mod repro;
mod shell;
mod suite;

pub use bundle::Bundle;
pub use current::Current;
pub use expect::{Expect, parse_rate};
pub use locate::Located;
pub use moving::copy;
pub use replacement::Replacement;
pub use repro::{Home, Repro};
pub use shell::typed_command;
pub use suite::find_cases;

use super::fingerprint::{self, FingerprintFile};
use super::{FORMAT, StoreError, TargetSpec, failed_to};
use crate::arch::{Conventions, Native};
use crate::fingerprint::{Anchor, Fingerprint};
use crate::plan::{Factor, Plan, is_default};
use crate::target::{Program, Target, TargetError};
use crate::triage::Signature;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

const FILE: &str = "case.toml";
const LOCAL_FILE: &str = "local.toml";
const SCRIPT: &str = "repro.py";
const SHELL_SCRIPT: &str = "repro.sh";
/// uv looks for the lock file of a script under this name.
const LOCK_FILE: &str = "repro.py.lock";
const STDIN: &str = "repro.stdin";
const GITIGNORE: &str = ".gitignore";
/// Written by `stressrun report`, for a run and for each of its cases.
pub const REPORT: &str = "report.md";
const OWN_FILES: [&str; 9] =
    [FILE, LOCAL_FILE, STDIN, LOCK_FILE, SCRIPT, SHELL_SCRIPT, fingerprint::FILE, REPORT, GITIGNORE];

/// `case.toml`. Its paths are relative: `script` and `folder` to the case, the rest to `folder`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CaseFile {
    pub format: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub title: String,
    /// The one that it was saved on.
    #[serde(skip_serializing_if = "is_default")]
    pub architecture: Option<String>,
    pub expect: Expect,
    /// Why `check` is to leave it out.
    #[serde(skip_serializing_if = "is_default")]
    pub skip: Option<String>,
    /// Whether `check` skips it on a machine where it cannot run.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The trials of `check`'s hunt.
    #[serde(skip_serializing_if = "is_default")]
    pub iters: Option<std::num::NonZeroU64>,
    /// In seconds, for each stage of `check`.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<f64>,
    /// The factors that `check` may vary, if not all.
    #[serde(skip_serializing_if = "is_default")]
    pub vary: Option<Vec<Factor>>,
    /// In seconds, for each trial.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<f64>,
    /// Whether copies of the target collide, and so must run one at a time.
    #[serde(skip_serializing_if = "is_default")]
    pub serial: bool,
    /// Whether trials turned out to need isolation. Where that is refused, they run one at a time.
    #[serde(skip_serializing_if = "is_default")]
    pub isolated: bool,
    /// The file that each trial reads from standard input, by its path from the case.
    #[serde(skip_serializing_if = "is_default")]
    pub stdin: Option<PathBuf>,
    pub target: TargetSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Bundle>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Plan,
    /// The functions in which the plan pauses.
    #[serde(skip_serializing_if = "is_default")]
    pub anchors: Vec<Anchor>,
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
    /// `opened` lists the files that it reads, and `unshrunk` is the target as the user wrote it.
    pub fn create(
        folder: &Path,
        [target, unshrunk]: [&Target; 2],
        mut file: CaseFile,
        opened: &[PathBuf],
        home: Home,
    ) -> Result<Self, StoreError> {
        if folder.exists() {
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
        (file.format, file.architecture) = (FORMAT, Some(Native::NAME.into()));
        file.target = TargetSpec {
            folder: Some(relative(&target.folder, &folder)),
            python: None,
            ..TargetSpec::of(target)
        };
        let (whole, plan) = (file.target.suite.clone(), file.plan.clone());
        if let Some(input) = &target.rules.stdin {
            super::write(&folder.join(STDIN), input, 0o666)?;
            file.stdin = Some(STDIN.into());
        }
        match &target.program {
            Program::Script(script) => {
                let original = target.folder.join(&script.path);
                let repro = Repro::new(target, &file.plan);
                super::write(
                    &folder.join(SCRIPT),
                    repro.file(script, home, &relative(&original, &folder)).as_bytes(),
                    0o666,
                )?;
                if let Ok(lock) = fs::read(original.with_added_extension("lock")) {
                    super::write(&folder.join(LOCK_FILE), &lock, 0o666)?;
                }
                file.plan = repro.plan(script, home);
                (file.target.script, file.target.args) = (Some(SCRIPT.into()), script.own_args().into());
                file.bundle = Some(Bundle::gather(&folder, [target, unshrunk], &original, opened)?);
            }
            Program::Libraries(paths) => (file.target.load, file.plan) = repro::libraries(paths, &file.plan),
            Program::Suite(suite) => (file.target.suite, file.plan) = repro::tests(suite, &file.plan, home),
            Program::Command { .. } => {}
        }
        let programs = file.target.command.iter_mut().take(1).chain(&mut file.target.load);
        programs.for_each(|path| make_portable(path, &target.folder));
        super::write_toml(
            &folder.join(LOCAL_FILE),
            "Where this case ran. It holds on this machine only.",
            &local,
        )?;
        super::write(&folder.join(GITIGNORE), format!("{LOCAL_FILE}\n__pycache__/\n").as_bytes(), 0o666)?;
        write_file(&folder, &file)?;
        match Self::open(&folder, None) {
            // A test whose name changes from run to run is known only by its number in the whole suite.
            Err(StoreError::Target(TargetError::NoTests { .. })) if home == Home::Original => {
                (file.target.suite, file.plan) = (whole, plan);
                write_file(&folder, &file).and_then(|()| Self::open(&folder, None))
            }
            opened => opened,
        }
    }

    pub fn is_at(path: &Path) -> bool {
        let file = Self::file_at(path);
        file.is_file() && super::is_toml(&file)
    }

    /// The TOML file of the case at `path`, which is that file, its folder, or a fuzzer's artifact.
    pub fn file_at(path: &Path) -> PathBuf {
        let beside = Some(path.with_added_extension("case").join(FILE)).filter(|file| file.exists());
        if path.is_dir() { file_in(path) } else { beside.unwrap_or_else(|| path.into()) }
    }

    /// `python` replaces the interpreter that it ran in.
    pub fn open(path: &Path, python: Option<&Path>) -> Result<Self, StoreError> {
        Self::locate(path)?.open_script(None, python)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.file.timeout.map(Duration::from_secs_f64)
    }

    /// Writes `file` again, and last of all the shell script that goes with it.
    pub fn save(&self) -> Result<(), StoreError> {
        write_file(&self.folder, &self.file)?;
        if let Some(known) = self.fingerprint.clone() {
            super::write_json(&self.folder.join(fingerprint::FILE), &FingerprintFile::from(known))?;
        }
        super::write(&self.folder.join(SHELL_SCRIPT), shell::script(self).as_bytes(), 0o777)
    }
}

/// A case's own file, in whatever letter case it was saved.
fn file_in(folder: &Path) -> PathBuf {
    let is_it = |entry: &fs::DirEntry| entry.file_name().eq_ignore_ascii_case(FILE);
    let found = fs::read_dir(folder).into_iter().flatten().flatten().filter(is_it).map(|entry| entry.path());
    found.max().unwrap_or_else(|| folder.join(FILE))
}

fn write_file(folder: &Path, file: &CaseFile) -> Result<(), StoreError> {
    let mut file = file.clone();
    file.target.rules.stdin = None;
    super::write_toml(&folder.join(FILE), "Run it with `stressrun replay` and this folder.", &file)
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    pathdiff::diff_paths(path, base).filter(|path| !path.as_os_str().is_empty()).unwrap_or_else(|| ".".into())
}

/// A path into the working folder, as it would be named on any machine.
fn make_portable(path: &mut String, working: &Path) {
    if let Ok(inside) = Path::new(path).strip_prefix(working) {
        *path = Path::new(".").join(inside).to_string_lossy().into_owned();
    }
}

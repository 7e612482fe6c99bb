//! A target as the user names it, which is how runs and cases store it.

use crate::target::{Program, Rules, Target, TargetError};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Exactly one of `script`, `command` and `load` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load: Vec<String>,
    /// The working folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<PathBuf>,
    #[serde(skip_serializing_if = "crate::plan::is_default")]
    pub rules: Rules,
}

impl TargetSpec {
    pub fn of(target: &Target) -> Self {
        let spec =
            Self { folder: Some(target.folder.clone()), rules: target.rules.clone(), ..Self::default() };
        match target.program.clone() {
            Program::Script(script) => {
                Self { script: Some(script.path), args: script.args, python: Some(script.python), ..spec }
            }
            Program::Command { words, .. } => Self { command: words, ..spec },
            Program::Libraries(load) => Self { load, ..spec },
        }
    }

    pub fn open(&self) -> Result<Target, TargetError> {
        let folder = self.folder.as_deref().unwrap_or(Path::new("."));
        let folder = &folder
            .canonicalize()
            .map_err(|source| TargetError::Unreadable { path: folder.into(), source })?;
        let target = match (&self.script, &self.command[..], &self.load[..]) {
            (Some(script), [], []) => {
                Target::script(folder, script, self.args.clone(), self.python.as_deref())?
            }
            (None, [_, ..], []) => Target::command(folder, [&self.command[..], &self.args].concat())?,
            (None, [], [_, ..]) => Target::libraries(folder, self.load.clone())?,
            _ => return Err(TargetError::NotOneProgram),
        };
        target.with_rules(self.rules.clone())
    }
}

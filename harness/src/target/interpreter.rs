//! Chooses the interpreter that a script runs in.

use super::TargetError;
use std::env;
use std::path::{Path, PathBuf};

/// The one that was asked for, else the active venv's, that of `.venv` in `folder`, or `python3`.
pub fn find(asked: Option<&Path>, folder: &Path) -> Result<PathBuf, TargetError> {
    let in_venv = |venv: PathBuf| Some(venv.join("bin/python")).filter(|python| python.exists());
    let name = match asked {
        Some(asked) => in_venv(asked.into()).unwrap_or_else(|| asked.into()),
        None => env::var_os("VIRTUAL_ENV")
            .and_then(|venv| in_venv(venv.into()))
            .or_else(|| in_venv(folder.join(".venv")))
            .unwrap_or_else(|| "python3".into()),
    };
    which::which(&name).map_err(|_| TargetError::NoInterpreter(name.display().to_string()))
}

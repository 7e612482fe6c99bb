//! Chooses the interpreter that a script runs in.

use super::TargetError;
use super::uv::header::Header;
use super::uv::{self, Recipe, UvError};
use std::env;
use std::path::{Path, PathBuf};

/// The user's options that decide which interpreter is used.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    /// A path or a name, which is taken as it is, or a version such as `3.12`.
    pub python: Option<&'a Path>,
    /// Requirements to install beside those of the script's header.
    pub with: &'a [String],
    pub folder: &'a Path,
}

impl Choice<'_> {
    /// Whether a script asks for an environment of its own.
    pub fn has_header(source: &[u8]) -> bool {
        !Header::parse(&Header::text(source)).is_ok_and(|header| header.asks_nothing())
    }

    /// The interpreter for the script at `path`, whose PEP 723 header may ask for an environment.
    pub fn interpreter(self, path: &Path, source: &[u8]) -> Result<PathBuf, TargetError> {
        let version = self.python.filter(|python| is_version(python));
        let is_named = self.python.is_some() && version.is_none();
        let text = if is_named { String::new() } else { Header::text(source) };
        let header = Header::parse(&text)
            .map_err(|source| UvError::Header { script: path.into(), source: source.into() })?;
        let is_overlay = header.asks_nothing();
        if is_overlay && self.with.is_empty() {
            return self.installed();
        }
        let python = match version {
            Some(version) if !is_overlay => Some(version.into()),
            _ if header.requires_python.is_some() => None,
            _ => Some(self.installed()?),
        };
        Ok(Recipe { header: text, python, is_overlay, with: self.with.into() }.build(&header, path)?)
    }

    /// An interpreter that is already installed: the one that was asked for, else that of the active
    /// virtual environment, else that of `.venv` in the folder, else `python3`.
    pub fn installed(self) -> Result<PathBuf, TargetError> {
        let in_venv = |venv: PathBuf| Some(venv.join("bin/python")).filter(|python| python.exists());
        let name = match self.python {
            Some(version) if is_version(version) => uv::find_python(&version.to_string_lossy())?,
            Some(asked) => in_venv(asked.into()).unwrap_or_else(|| asked.into()),
            None => env::var_os("VIRTUAL_ENV")
                .and_then(|venv| in_venv(venv.into()))
                .or_else(|| in_venv(self.folder.join(".venv")))
                .unwrap_or_else(|| "python3".into()),
        };
        which::which(&name).map_err(|_| TargetError::NoInterpreter(name.display().to_string()))
    }
}

/// Whether the argument of `--python` is a version, such as `3.12`, `3.12.1` or `3.13t`, and not a file.
fn is_version(python: &Path) -> bool {
    let is_number = |part: &str| part.parse::<u16>().is_ok();
    python
        .to_str()
        .is_some_and(|text| text.starts_with("3.") && text.trim_end_matches('t').split('.').all(is_number))
        && !python.exists()
}

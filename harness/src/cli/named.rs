//! The arguments of a command that takes either a saved case or a target.

use super::{Error, values};
use crate::store::case::{Case, CaseFile};
use crate::store::{RunFolder, TargetSpec};
use clap::Args;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Named {
    /// A case's folder, a Python script and its arguments, or after `--` any command
    #[arg(value_name = "CASE | SCRIPT.py | -- COMMAND", trailing_var_arg = true, conflicts_with = "load")]
    words: Vec<String>,
    /// Open and close these shared libraries
    #[arg(long, value_name = "LIB.so", num_args = 1..)]
    load: Vec<String>,
    /// The interpreter [default: the case's, the active venv, ./.venv, then python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Give the target a network with nothing but loopback
    #[arg(long)]
    no_network: bool,
}

impl Named {
    /// A target comes as a case that varies nothing and has not failed yet.
    pub fn open(&self) -> Result<Option<Case>, Error> {
        let is_command = values::follow_dashes(&self.words);
        let spec = TargetSpec { python: self.python.clone(), ..TargetSpec::default() };
        let mut case = match self.words.split_first() {
            None if self.load.is_empty() => return Ok(None),
            None => unsaved(&TargetSpec { load: self.load.clone(), ..spec })?,
            Some(_) if is_command => unsaved(&spec.with_words(&self.words, true))?,
            Some((path, _)) if RunFolder::holds_run(path.as_ref()) => {
                return Err(format!("{path} is a run; name one of the folders in its cases/").into());
            }
            Some((path, rest)) if Case::is_at(path.as_ref()) || Path::new(path).is_dir() => match rest {
                [] => Case::open(path.as_ref(), self.python.as_deref())?,
                [extra, ..] => {
                    return Err(format!("a case takes no arguments, but `{extra}` follows it").into());
                }
            },
            Some(_) => unsaved(&spec.with_words(&self.words, false))?,
        };
        case.target.rules.no_network |= self.no_network;
        Ok(Some(case))
    }
}

fn unsaved(spec: &TargetSpec) -> Result<Case, Error> {
    let target = spec.open()?;
    Ok(Case { folder: target.folder.clone(), file: CaseFile::default(), target, fingerprint: None })
}

//! The arguments that name what `compare` and `bisect` run.

use super::{Error, values};
use crate::plan::Factor;
use crate::session::Options;
use crate::session::subject::Subject;
use crate::store::TargetSpec;
use crate::store::case::Case;
use clap::Args;
use std::path::Path;

#[derive(Args)]
pub struct SubjectArgs {
    /// A case's folder, a Python script and its arguments, or after `--` any command
    #[arg(value_name = "CASE | SCRIPT.py | -- COMMAND", trailing_var_arg = true, conflicts_with = "load")]
    words: Vec<String>,
    /// Open and close these shared libraries
    #[arg(long, value_name = "LIB.so", num_args = 1..)]
    load: Vec<String>,
    /// The factors that each trial draws; none runs the target as written. Not for a case [default: all]
    #[arg(long, value_name = "LIST", value_parser = values::factors)]
    vary: Option<values::Factors>,
    /// Give the target a network with nothing but loopback
    #[arg(long)]
    no_network: bool,
    /// A trial fails when a line of its output matches
    #[arg(long, value_name = "REGEX")]
    fail_on: Option<String>,
    /// A failure does not count when a line of its output matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<String>,
}

impl SubjectArgs {
    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.load.is_empty()
    }

    pub fn options(&self, common: Options) -> Options {
        Options { vary: self.vary.clone().map_or(Factor::ALL.into(), |factors| factors.0), ..common }
    }

    pub fn subject(&self) -> Result<Subject, Error> {
        let target = |spec| std::env::current_dir().map(|folder| Subject::target(spec, folder));
        let mut subject = match self.words.split_first() {
            None => target(TargetSpec { load: self.load.clone(), ..TargetSpec::default() })?,
            Some(_) if values::follow_dashes(&self.words) => {
                target(TargetSpec { command: self.words.clone(), ..TargetSpec::default() })?
            }
            Some((path, rest)) if Case::is_at(path.as_ref()) || Path::new(path).is_dir() => match rest {
                [extra, ..] => {
                    return Err(format!(
                        "a case takes no arguments, but `{extra}` follows it; put flags first"
                    )
                    .into());
                }
                [] if self.vary.is_some() => {
                    return Err("--vary is for a target; a case runs its own plan".into());
                }
                [] => Subject::case(path.as_ref())?,
            },
            Some((script, args)) => target(TargetSpec {
                script: Some(script.clone()),
                args: args.into(),
                ..TargetSpec::default()
            })?,
        };
        let rules = &mut subject.located.file.target.rules;
        rules.no_network |= self.no_network;
        rules.fail_on = self.fail_on.clone().or(rules.fail_on.take());
        rules.ignore = self.ignore.clone().or(rules.ignore.take());
        Ok(subject)
    }
}

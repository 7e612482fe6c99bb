//! One case or target, set up in several ways so that their rates can be compared.

use super::gauge::Gauge;
use super::{Error, Options};
use crate::exec::Request;
use crate::plan::site::Point;
use crate::plan::{Plan, Rng, Space};
use crate::search::{Halt, Observer, Trial};
use crate::store::case::{Case, Current, Located};
use crate::store::{Knowledge, StoreError, TargetSpec};
use crate::target::Choice;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Subject {
    /// A target is a case that has no plan, in its working folder.
    pub located: Located,
    /// Whether each trial draws a plan of its own, as a target's do.
    pub is_stressed: bool,
}

/// What sets one side or revision apart.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    pub python: Option<PathBuf>,
    pub with: Vec<String>,
    pub folder: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub command: Vec<String>,
}

/// A subject in one setting, ready to run.
pub struct Bench<'a> {
    pub gauge: Gauge<'a>,
    /// What plans are drawn from. A lab's own goes on learning from failures, and so would drift.
    pub knowledge: Knowledge,
    current: Current,
    is_stressed: bool,
}

impl Subject {
    pub fn case(path: &Path) -> Result<Self, StoreError> {
        Ok(Self { located: Case::locate(path)?, is_stressed: false })
    }

    pub fn target(spec: TargetSpec, folder: PathBuf) -> Self {
        Self { located: Located::unsaved(spec, folder), is_stressed: true }
    }

    /// Such as "under stress".
    pub fn manner(&self, options: &Options) -> &'static str {
        let plan = &self.located.file.plan;
        match self.is_stressed {
            true if !options.choices.vary.is_empty() => "under stress",
            _ if *plan == Plan::default() => "as written",
            _ if plan.is_tied_to_build() => "near the saved plan",
            _ => "under the saved plan",
        }
    }

    /// The interpreter that a setting gives, with its environment built.
    pub fn interpreter(&self, setting: &Setting) -> Result<PathBuf, StoreError> {
        let located = self.in_setting(setting);
        let script = located.script().unwrap_or_default();
        // If it cannot be read, opening it will say so.
        let source = std::fs::read(&script).unwrap_or_default();
        let known =
            located.known_python(&script).filter(|_| setting.with.is_empty() || !Choice::has_header(&source));
        let python = setting.python.as_deref().or(known.as_deref());
        // Another build's folder seldom has the project's `.venv`.
        Ok(Choice { python, with: &setting.with, folder: &self.located.working }
            .interpreter(&script, &source)?)
    }

    fn in_setting(&self, setting: &Setting) -> Located {
        let mut located = self.located.clone();
        setting.folder.iter().for_each(|folder| located.move_to(folder));
        if !setting.command.is_empty() {
            located.file.target.command = setting.command.clone();
        }
        located
    }

    pub fn bench<'a>(
        &self,
        setting: &Setting,
        options: &Options,
        observer: &'a dyn Observer,
    ) -> Result<Bench<'a>, Error> {
        let mut located = self.in_setting(setting);
        let needs_python = located.script().is_some() || setting.python.is_some() || !setting.with.is_empty();
        let python = needs_python.then(|| self.interpreter(setting)).transpose()?;
        let file = &mut located.file;
        if let (Some(bin), Some(program)) =
            (python.as_deref().and_then(Path::parent), file.target.command.first_mut())
        {
            activate(bin, program, &mut file.plan);
        }
        file.plan.env.extend(setting.env.clone());
        let current = located.open_on_originals(python.as_deref())?;
        let gauge = Gauge::for_case(&current.case, options, observer)?;
        let mut bench =
            Bench { gauge, current, knowledge: Knowledge::default(), is_stressed: self.is_stressed };
        bench.look()?;
        Ok(bench)
    }
}

/// Makes a command find an interpreter and its scripts first.
fn activate(bin: &Path, program: &mut String, plan: &mut Plan) {
    let own = bin.join(&*program);
    if !program.contains('/') && own.exists() {
        *program = own.to_string_lossy().into_owned();
    }
    let rest = std::env::var("PATH").unwrap_or_default();
    plan.env.insert("PATH".into(), format!("{}:{rest}", bin.display()));
}

impl Bench<'_> {
    /// Surveys the target anew, and forgets what earlier surveys and failures showed.
    pub fn look(&mut self) -> Result<(), Halt> {
        self.gauge.lab.space.sites.retain(|site, _| matches!(site.point, Point::Before(_) | Point::After(_)));
        if self.is_stressed || self.current.case.file.plan.timing.pauses() {
            self.gauge.survey()?;
        }
        self.knowledge = Knowledge::of(&self.gauge.lab.space);
        Ok(())
    }

    pub fn run(
        &mut self,
        most: u64,
        deadline: Duration,
        take: impl FnMut(&Trial) -> ControlFlow<()>,
    ) -> Result<(), Halt> {
        let (saved, is_stressed) = (&self.current.case.file.plan, self.is_stressed);
        let mut known = self.knowledge.applied_to(&self.gauge.lab.space);
        let draw = |live: &Space, rng: &mut Rng| {
            if !is_stressed {
                return Request::start(with_variables(saved.recast(&known, rng), saved));
            }
            let mut plan = Plan::sample(&known, rng);
            if !live.allows(&plan) || live.can_step != known.can_step {
                known = self.knowledge.applied_to(live);
                plan = Plan::sample(&known, rng);
            }
            Request::start(with_variables(plan, saved))
        };
        self.gauge.run(most, deadline, draw, take)
    }
}

/// A variable that tells the sides apart goes before a factor that sets it too.
fn with_variables(mut plan: Plan, from: &Plan) -> Plan {
    plan.env.extend(from.env.clone());
    plan.hash.take_if(|_| from.env.contains_key("PYTHONHASHSEED"));
    plan.alloc.python.take_if(|_| from.env.contains_key("PYTHONMALLOC"));
    plan
}

//! Opens up an import: replaces it with the fewest modules beneath it that still fail.

use super::candidate::Candidate;
use super::minimizer::{Best, Change, Minimizer};
use crate::engine::{Engine, Halt};
use crate::exec::Import;
use crate::target::StepKind;

/// A longer list is no easier to read than the one import that it replaces.
const MAX_MODULES: usize = 2;
/// Packages seldom lie deeper beneath one another, and each level costs several runs.
const MAX_DEPTH: usize = 12;

fn is_within(module: &str, package: &str) -> bool {
    module.strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// What importing `roots` goes on to import, outside `closed`. A module inside a package cannot be
/// had without the package, so the search goes through those.
fn beneath(roots: &[&str], closed: &[String], log: &[Import]) -> Vec<String> {
    let mut inside = roots.to_vec();
    let mut found: Vec<String> = Vec::new();
    for import in log {
        if inside.contains(&import.importer.as_str()) && !inside.contains(&import.name.as_str()) {
            if closed.iter().any(|package| is_within(&import.name, package)) {
                inside.push(&import.name);
            } else if !found.contains(&import.name) {
                found.push(import.name.clone());
            }
        }
    }
    found
}

/// The modules that a candidate imports, in order. It need not fail.
pub fn log_imports(engine: &mut Engine, candidate: &Candidate) -> Result<Vec<Import>, Halt> {
    if !engine.domain().has_agent() {
        return Ok(Vec::new());
    }
    engine.imports(candidate.changed(|plan| plan.onset = None).request())
}

fn importing(best: &Best, step: usize, modules: &[String]) -> Candidate {
    best.candidate.changed(|plan| plan.cut.edit(step, format!("import {}", modules.join(", "))))
}

impl Minimizer {
    /// Opens each import whose name nothing uses, unless its text is among those that were `tried`.
    pub(super) fn open_imports(&mut self, engine: &mut Engine, tried: &mut Vec<String>) -> Result<(), Halt> {
        let (steps, kept) = (self.best.candidate.target().steps.clone(), self.best.candidate.sequence());
        let is_free = |&step: &usize| {
            steps[step].kind == StepKind::Import
                && !steps[step].keep
                && kept.iter().all(|&other| !steps[other].uses.contains(&step))
        };
        for step in kept.iter().copied().filter(is_free) {
            if !tried.contains(&self.plan().source(step, &steps)) {
                let log = log_imports(engine, &self.best.candidate)?;
                let is_direct =
                    |import: &&Import| import.importer == "__main__" && import.line == steps[step].line;
                let roots: Vec<_> = log.iter().filter(is_direct).map(|import| import.name.as_str()).collect();
                self.open(engine, step, &roots, &log)?;
                tried.push(self.plan().source(step, &steps));
            }
        }
        Ok(())
    }

    fn open(&mut self, engine: &mut Engine, step: usize, roots: &[&str], log: &[Import]) -> Result<(), Halt> {
        let mut closed: Vec<String> = roots.iter().map(|&root| root.into()).collect();
        let mut modules = beneath(roots, &closed, log);
        for _ in 0..MAX_DEPTH {
            let before = self.best.clone();
            modules = self.fewest_modules(engine, step, modules)?;
            if modules.is_empty() || modules.len() > MAX_MODULES {
                self.best = before;
                break;
            }
            let names = log.iter().map(|import| import.name.as_str());
            let roots: Vec<_> =
                names.filter(|name| modules.iter().any(|module| is_within(module, name))).collect();
            closed.extend(roots.iter().map(|&root| root.to_owned()));
            modules = beneath(&roots, &closed, log);
        }
        Ok(())
    }

    /// Nothing if even all of them together do not fail.
    fn fewest_modules(
        &mut self,
        engine: &mut Engine,
        step: usize,
        mut modules: Vec<String>,
    ) -> Result<Vec<String>, Halt> {
        const REASON: (&str, Change) = ("import only what lies beneath an import", Change::Program);
        // An import that fails stops the log, so the likely answer is the last module in it.
        let last =
            modules.last().filter(|_| self.best.example.step == Some(step)).map(|last| vec![last.clone()]);
        if let Some(last) = last
            && self.try_first(engine, REASON, vec![importing(&self.best, step, &last)])?
        {
            return Ok(last);
        } else if modules.is_empty()
            || !self.try_first(engine, REASON, vec![importing(&self.best, step, &modules)])?
        {
            return Ok(Vec::new());
        }
        // Two modules lie within three of any four parts, so if no part of four can go, more than two are needed.
        let mut parts = 2;
        while modules.len() > 1 && parts <= 2 * MAX_MODULES {
            let size = modules.len().div_ceil(parts);
            let rest = |at: usize| [&modules[..at], &modules[modules.len().min(at + size)..]].concat();
            let fewer: Vec<_> = (0..modules.len()).step_by(size).rev().map(rest).collect();
            let mut candidates = fewer
                .iter()
                .map(|modules| importing(&self.best, step, modules))
                .collect::<Vec<_>>()
                .into_iter();
            match self.choose(engine, REASON, |_| candidates.next())?.accepted {
                Some((place, ..)) => (modules, parts) = (fewer[place].clone(), 2),
                None => parts *= 2,
            }
        }
        Ok(modules)
    }
}

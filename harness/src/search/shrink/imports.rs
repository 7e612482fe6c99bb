//! Opens up an import: replaces it with the fewest modules beneath it that still fail.

use super::Shrinker;
use crate::exec::{Import, Probe, Request};
use crate::plan::Plan;
use crate::search::{Halt, Purpose};
use crate::target::StepKind;

/// A longer list is no easier to read than the one import that it replaces.
const MAX_MODULES: usize = 2;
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

impl Shrinker<'_, '_> {
    /// The modules that the plan imports, in order. It need not fail.
    pub(super) fn log_imports(&mut self) -> Result<Vec<Import>, Halt> {
        if !self.lab.space.has_agent() || !self.has_time() {
            return Ok(Vec::new());
        }
        let request =
            Request { probe: Probe::Imports, ..Request::start(self.plan.changed(|plan| plan.onset = None)) };
        Ok(self.lab.run_on(0, Purpose::Errand, request)?.outcome.imports)
    }

    pub(super) fn open_imports(&mut self) -> Result<(), Halt> {
        let steps = self.lab.space.steps.clone();
        let kept = self.plan.sequence(steps.len());
        let is_free = |&step: &usize| {
            steps[step].kind == StepKind::Import
                && !steps[step].keep
                && kept.iter().all(|&other| !steps[other].uses.contains(&step))
        };
        for step in kept.iter().copied().filter(is_free) {
            let log = self.log_imports()?;
            let direct =
                log.iter().filter(|import| import.importer == "__main__" && import.line == steps[step].line);
            let roots: Vec<_> = direct.map(|import| import.name.as_str()).collect();
            self.open(step, &roots, &log)?;
        }
        Ok(())
    }

    fn open(&mut self, step: usize, roots: &[&str], log: &[Import]) -> Result<(), Halt> {
        let mut closed: Vec<String> = roots.iter().map(|&root| root.into()).collect();
        let mut modules = beneath(roots, &closed, log);
        for _ in 0..MAX_DEPTH {
            let before = (self.plan.clone(), self.example.clone(), self.path.clone());
            modules = self.fewest_modules(step, modules)?;
            if modules.is_empty() || modules.len() > MAX_MODULES {
                (self.plan, self.example, self.path) = before;
                break;
            }
            let roots: Vec<_> = log
                .iter()
                .map(|import| import.name.as_str())
                .filter(|name| modules.iter().any(|module| is_within(module, name)))
                .collect();
            closed.extend(roots.iter().map(|&root| root.to_owned()));
            modules = beneath(&roots, &closed, log);
        }
        Ok(())
    }

    /// Nothing if even all of them together do not fail.
    fn fewest_modules(&mut self, step: usize, mut modules: Vec<String>) -> Result<Vec<String>, Halt> {
        let importing = |plan: &Plan, modules: &[String]| {
            plan.changed(|plan| plan.cut.edit(step, format!("import {}", modules.join(", "))))
        };
        if modules.is_empty() || !self.attempt(importing(&self.plan, &modules))? {
            return Ok(Vec::new());
        }
        let mut chunk = modules.len().div_ceil(2);
        while chunk > 0 {
            let mut at = 0;
            while at < modules.len() {
                let mut fewer = modules.clone();
                fewer.drain(at..modules.len().min(at + chunk));
                if !fewer.is_empty() && self.attempt(importing(&self.plan, &fewer))? {
                    modules = fewer;
                } else {
                    at += chunk;
                }
            }
            chunk /= 2;
        }
        Ok(modules)
    }
}

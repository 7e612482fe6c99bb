//! Drops steps, and statements within them, in ever smaller chunks (Zeller and Hildebrandt, 2002).

use super::Shrinker;
use crate::plan::Plan;
use crate::search::Halt;
use crate::target::Step;
use crate::target::outline::Nested;

impl Shrinker<'_, '_> {
    pub(super) fn drop_steps(&mut self) -> Result<(), Halt> {
        let len = self.lab.space.steps.len();
        let sequence = self.plan.sequence(len);
        if let Some(failing) = sequence.iter().position(|&step| Some(step) == self.example.step) {
            self.attempt_dropping(&sequence[failing + 1..])?;
        }
        let mut chunk = self.plan.sequence(len).len().div_ceil(2);
        while chunk > 0 && self.lab.space.can_step {
            // Later steps first, since they are what keeps earlier ones in use.
            for steps in self.plan.sequence(len).rchunks(chunk) {
                self.attempt_dropping(steps)?;
            }
            chunk /= 2;
        }
        Ok(())
    }

    fn attempt_dropping(&mut self, chosen: &[usize]) -> Result<(), Halt> {
        let steps = &self.lab.space.steps;
        let candidate = self.plan.changed(|plan| {
            plan.cut.dropped.extend(chosen.iter().filter(|&&step| !steps[step].keep));
            // What cannot run without a dropped step goes with it. An edit may have removed the use.
            for (step, Step { uses, .. }) in steps.iter().enumerate() {
                if !plan.cut.is_edited(step) && uses.iter().any(|used| plan.cut.dropped.contains(used)) {
                    plan.cut.dropped.insert(step);
                }
            }
            let dropped = plan.cut.dropped.clone();
            plan.cut.edits.retain(|edit| !dropped.contains(&edit.step));
        });
        let loses =
            |step: usize| candidate.cut.dropped.contains(&step) && !self.plan.cut.dropped.contains(&step);
        let is_hopeless = (0..steps.len()).any(|step| loses(step) && steps[step].keep)
            || candidate.cut.dropped.len() == steps.len();
        if !is_hopeless && self.lab.space.can_step {
            self.attempt(candidate)?;
        }
        Ok(())
    }

    pub(super) fn drop_nested(&mut self) -> Result<(), Halt> {
        for step in self.plan.sequence(self.lab.space.steps.len()).into_iter().rev() {
            let Step { source, blocks, .. } = self.lab.space.steps[step].clone();
            for block in blocks
                .iter()
                .map(|block| &block.statements)
                .filter(|_| self.lab.space.can_step)
                .collect::<Vec<_>>()
            {
                let mut chunk = block.len();
                while chunk > 0 {
                    for chosen in block.rchunks(chunk) {
                        self.attempt(without_nested(&self.plan, step, &source, block, chosen))?;
                    }
                    chunk /= 2;
                }
            }
        }
        Ok(())
    }
}

/// Blanks the lines of `chosen`, and leaves `pass` in a block that would be empty.
fn without_nested(plan: &Plan, step: usize, written: &str, block: &[Nested], chosen: &[Nested]) -> Plan {
    let edited = plan.cut.edits.iter().find(|edit| edit.step == step);
    let mut lines: Vec<_> =
        edited.map_or(written, |edit| &edit.source).split('\n').map(String::from).collect();
    let is_present =
        |lines: &[String], statement: &Nested| !matches!(lines[statement.first as usize].trim(), "" | "pass");
    let mut indent = None;
    for statement in chosen.iter().filter(|statement| !statement.keep) {
        if is_present(&lines, statement) {
            let first = &lines[statement.first as usize];
            indent =
                Some((statement.first as usize, first[..first.len() - first.trim_start().len()].to_owned()));
            lines[statement.first as usize..=statement.last as usize].iter_mut().for_each(String::clear);
        }
    }
    let Some((at, indent)) = indent else { return plan.clone() };
    if block.iter().all(|statement| lines[statement.first as usize].is_empty()) {
        lines[at] = indent + "pass";
    }
    plan.changed(|plan| plan.cut.edit(step, lines.join("\n")))
}

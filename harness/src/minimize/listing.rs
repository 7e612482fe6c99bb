//! A plan's steps written out as one text, in the order in which they run.

use crate::plan::Plan;
use crate::target::{StepKind, Target};

pub struct Listing {
    /// Each line, with its number in the target's script.
    pub lines: Vec<(u32, String)>,
    /// How many of them must stay in front of any other statement.
    pub futures: usize,
}

impl Listing {
    pub fn new(target: &Target, plan: &Plan) -> Self {
        let (mut lines, mut futures) = (Vec::new(), 0);
        for index in plan.sequence(target.steps.len()) {
            let step = &target.steps[index];
            let written: Vec<_> = step.source.split('\n').collect();
            let source = plan.cut.source(index, &target.steps).split('\n').enumerate();
            // A blank line that was written may be part of a string, so only cut ones go.
            let is_cut = |at: usize, text: &str| {
                text.is_empty() && written.get(at).is_some_and(|written| !written.is_empty())
            };
            let source: Vec<_> = source.map(|(at, text)| (!is_cut(at, text)).then_some(text)).collect();
            let source = match plan.order.nested.filter(|moved| moved.step == index) {
                Some(moved) => moved.apply(source),
                None => source,
            };
            lines.extend(
                source
                    .into_iter()
                    .zip(step.line..)
                    .filter_map(|(text, number)| Some((number, text?.to_owned()))),
            );
            if step.keep
                && !step.source.contains("stressrun: keep")
                && let Some((_, last)) = lines.last_mut()
            {
                last.push_str("  # stressrun: keep");
            }
            if step.kind == StepKind::Future {
                futures = lines.len();
            }
        }
        Self { lines, futures }
    }

    pub fn text(&self) -> String {
        self.lines.iter().map(|(_, text)| format!("{text}\n")).collect()
    }
}

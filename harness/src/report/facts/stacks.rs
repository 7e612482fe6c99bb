//! Whole stacks, for a report that has room for them.

use super::line;
use crate::exec::Thread;
use crate::exec::inspect::{Frame, PythonFrame};
use crate::report::format::counted;
use crate::results::summary::FindingSummary;
use crate::triage::{Kind, telling_frames};

const MAX_FRAMES: usize = 24;
pub(super) const MAX_THREADS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Python,
    Native,
    /// `abort`, the allocator, the interpreter and their like.
    Runtime,
    Remark,
}

pub struct Row {
    pub layer: Layer,
    pub function: String,
    pub place: String,
}

pub struct Stack {
    pub title: String,
    /// Innermost first.
    pub rows: Vec<Row>,
}

impl Row {
    fn remark(text: String) -> Self {
        Self { layer: Layer::Remark, function: text, place: String::new() }
    }

    fn native(frame: &Frame) -> Self {
        let is_telling = !frame.is_runtime() && telling_frames(std::slice::from_ref(frame)).next().is_some();
        let module = frame.function.as_ref().map(|_| frame.module.clone());
        let place: Vec<_> = [frame.source(), module].into_iter().flatten().collect();
        let layer = if is_telling { Layer::Native } else { Layer::Runtime };
        Self { layer, function: line(&frame.name()), place: line(&place.join(", ")) }
    }

    fn python(frame: &PythonFrame) -> Self {
        let place = line(&format!("{}:{}", frame.file, frame.line));
        Self { layer: Layer::Python, function: line(&frame.function), place }
    }
}

fn capped(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    if rows.len() > MAX_FRAMES + 1 {
        let left_out = rows.split_off(MAX_FRAMES).len();
        rows.push(Row::remark(format!("and {}", counted(left_out as u64, "more frame"))));
    }
    rows
}

/// The native frames up to the interpreter's loop, and then the Python frames that it was running.
fn together(thread: &Thread) -> Vec<Row> {
    let is_loop =
        |frame: &Frame| frame.function.as_deref().is_some_and(|it| it.starts_with("_PyEval_EvalFrame"));
    let cut = thread.frames.iter().position(is_loop).filter(|_| !thread.python.is_empty());
    let (inner, outer) = thread.frames.split_at(cut.map_or(thread.frames.len(), |at| at + 1));
    let mut rows = capped(inner.iter().map(Row::native));
    rows.extend(capped(thread.python.iter().map(Row::python)));
    // One call of the loop runs any number of Python frames, so these have no known place among them.
    let callers = capped(outer.iter().filter(|frame| !frame.is_runtime()).map(Row::native));
    if !callers.is_empty() {
        rows.push(Row::remark("native code that called back into Python on the way".into()));
        rows.extend(callers);
    }
    rows
}

/// The failing thread's, or every thread's for a hang, and then those of a misused block.
pub fn stacks(finding: &FindingSummary) -> Vec<Stack> {
    let is_hang = finding.kind == Kind::Hang;
    let title = |thread: &Thread| {
        let waits = thread.waits_for.map(|owner| format!(", waiting for a mutex that {owner} holds"));
        match is_hang {
            true => format!("Thread {}{}", thread.label(), waits.unwrap_or_default()),
            false => "Where it failed".into(),
        }
    };
    let threads = finding.threads.iter().take(if is_hang { MAX_THREADS } else { 1 });
    let mut stacks: Vec<_> = threads.map(|it| Stack { title: title(it), rows: together(it) }).collect();
    if let Some(heap) = &finding.heap {
        let block = format!("the {}-byte block", heap.size);
        for (verb, frames) in
            [("misused", &heap.access), ("freed", &heap.freed), ("allocated", &heap.allocated)]
        {
            let rows = capped(frames.iter().map(Row::native));
            stacks.push(Stack { title: format!("Where {block} was {verb}"), rows });
        }
    }
    stacks.retain(|stack| !stack.rows.is_empty());
    stacks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_frames_take_the_place_of_the_interpreter() {
        let frame = |(module, name): (&str, &str)| Frame {
            module: module.into(),
            function: Some(name.into()),
            ..Frame::default()
        };
        let eval = ("python3", "_PyEval_EvalFrameDefault");
        let frames =
            [("libc.so.6", "abort"), ("a.so", "load"), eval, ("b.so", "visit"), eval, ("python3", "main")];
        let python =
            ["inner", "outer"].map(|it| PythonFrame { file: "a.py".into(), line: 1, function: it.into() });
        let rows = together(&Thread {
            frames: frames.map(frame).into(),
            python: python.into(),
            ..Thread::default()
        });
        let frames = rows.iter().filter(|row| row.layer != Layer::Remark).map(|row| row.function.as_str());
        assert_eq!(frames.collect::<Vec<_>>(), ["abort", "load", eval.1, "inner", "outer", "visit"]);
    }
}

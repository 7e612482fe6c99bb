//! The two sides of a race, and its story.

use super::phrases::located;
use crate::exec::inspect::Frame;
use crate::plan::timing::thread_name;
use crate::triage::telling_frames;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Race {
    /// What the accesses touch, where a symbol names it.
    pub variable: Option<String>,
    /// In the order of the failing run. The last may be one that it ended too soon to make.
    pub accesses: Vec<Access>,
    pub story: Vec<Turn>,
    /// The coroutine of each asyncio task in the story, by the number that stands for it in place of a thread's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<u32, String>,
    /// Whether the target's Python would never switch threads by itself where the story has it do so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub latent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    /// Threads are numbered in the order of their creation, and the main thread is 0.
    pub thread: u32,
    pub write: bool,
    pub frames: Vec<Frame>,
}

/// One step of a story.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub thread: u32,
    /// It completes a sentence that begins with the thread's name.
    pub text: String,
}

impl Race {
    /// What the story calls a thread or a task.
    pub fn name_of(&self, thread: u32) -> String {
        let Some(name) = self.tasks.get(&thread) else { return thread_name(thread) };
        let namesakes =
            self.tasks.iter().filter(|(_, other)| *other == name).map(|(number, _)| *number).collect_vec();
        match namesakes.iter().position(|&number| number == thread).filter(|_| namesakes.len() > 1) {
            Some(at) => format!("task `{name}` #{}", at + 1),
            None => format!("task `{name}`"),
        }
    }

    /// Such as "thread 1 in `get` (a.c:3) and thread 2 in `put` (a.c:9) race on `count`".
    pub fn headline(&self) -> Option<String> {
        let sides = self.accesses.iter().rev().unique_by(|access| access.thread).take(2).collect_vec();
        let [last, first] = sides[..] else { return None };
        let has_write = first.write || last.write;
        let [first, last] =
            [first, last].map(|it| format!("{} in {}", self.name_of(it.thread), place(&it.frames)));
        let on = self.variable.as_ref().map_or("shared memory".into(), |name| format!("`{name}`"));
        Some(format!("{first} and {last} {} {on}", if has_write { "race on" } else { "are both inside" }))
    }

    /// Whether one write, by its place in the source, takes part in both.
    pub fn shares_write(&self, other: &Self) -> bool {
        let writes = |race: &Self| {
            let writes = race.accesses.iter().filter(|access| access.write);
            writes
                .filter_map(|it| it.frames.iter().find(|frame| frame.is_local_source())?.source())
                .collect_vec()
        };
        writes(self).iter().any(|place| writes(other).contains(place))
    }

    pub fn sentences(&self) -> impl Iterator<Item = String> {
        (1..)
            .zip(&self.story)
            .map(|(step, turn)| format!("{step}. {} {}", self.name_of(turn.thread), turn.text))
    }
}

/// The innermost frame of the user's own source, or else of any code but the runtime's. Where that has called into a
/// library, the library's function comes first.
pub(super) fn place(frames: &[Frame]) -> String {
    let own = frames.iter().find(|frame| frame.is_local_source()).or_else(|| telling_frames(frames).next());
    let Some(own) = own else { return "system code".into() };
    let is_library = |frame: &&Frame| frame.module != own.module && !frame.is_standard_library();
    match telling_frames(frames).next().filter(is_library) {
        Some(inner) => format!("{} under {}", located(inner), located(own)),
        None => located(own),
    }
}

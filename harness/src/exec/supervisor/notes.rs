//! Reads the lines that the agent's hooks have written.

use crate::exec::inspect::PythonFrame;
use crate::exec::{Import, Observation, Thread};
use crate::plan::Facility;
use crate::plan::gc::Collection;
use crate::plan::site::{Point, Role, Site};
use crate::plan::timing::Delay;
use itertools::Itertools;
use serde::de::DeserializeOwned;

/// A failure follows the last of them.
const MAX_OBSERVATIONS: usize = 256;

/// The fields of each line that begins with this one.
fn lines<'n>(notes: &'n str, first: &'static str) -> impl Iterator<Item = Vec<&'n str>> {
    notes
        .lines()
        .filter_map(move |line| Some(line.strip_prefix(first)?.strip_prefix('\t')?.split('\t').collect()))
}

fn named<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

fn site([module, line, main]: [&str; 3], point: Point) -> Option<Site> {
    let thread = if main == "True" { Role::Main } else { Role::Spawned };
    Some(Site { module: module.into(), offset: line.parse().ok()?, point, thread })
}

pub fn pauses(notes: &str) -> impl Iterator<Item = Delay> {
    lines(notes, "pause").filter_map(|fields| {
        let [module, line, main, visit, micros, point] = fields[..] else { return None };
        let site = site([module, line, main], named(point)?)?;
        Some(Delay { site, visit: visit.parse().ok(), micros: micros.parse().ok()? })
    })
}

pub fn collections(notes: &str) -> impl Iterator<Item = Collection> {
    lines(notes, "collection").filter_map(|fields| {
        let [module, line, main, visit, generation] = fields[..] else { return None };
        let site = site([module, line, main], Point::Line)?;
        Some(Collection { site, visit: visit.parse().ok(), generation: generation.parse().ok()? })
    })
}

/// The imports that the agent saw begin.
pub fn imports(notes: &str) -> impl Iterator<Item = Import> {
    lines(notes, "import").filter_map(|fields| {
        let [name, importer, line, origin] = fields[..] else { return None };
        Some(Import {
            name: name.into(),
            importer: importer.into(),
            line: line.parse().ok()?,
            origin: origin.into(),
        })
    })
}

/// Whether the agent saw a thread or a child begin.
pub fn is_concurrent(notes: &str) -> bool {
    lines(notes, "concurrent").next().is_some()
}

pub fn uses(notes: &str) -> impl Iterator<Item = Facility> {
    lines(notes, "uses").filter_map(|fields| named(fields[0]))
}

pub fn observations(notes: &str) -> impl Iterator<Item = Observation> {
    lines(notes, "observed").tail(MAX_OBSERVATIONS).filter_map(|fields| {
        let [sort, name, first, second, ref stack @ ..] = fields[..] else { return None };
        let frame = |[function, file, line]: &[&str; 3]| {
            Some(PythonFrame { function: (*function).into(), file: (*file).into(), line: line.parse().ok()? })
        };
        let thread =
            Thread { python: stack.as_chunks().0.iter().filter_map(frame).collect(), ..Thread::default() };
        Some(Observation {
            sort: sort.into(),
            name: name.into(),
            amounts: [first.parse().ok()?, second.parse().ok()?],
            thread,
        })
    })
}

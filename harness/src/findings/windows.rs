//! Aims schedules at a crash among threads. Its own stack is mostly one side of the race, so a thread that is held
//! near the top of it goes on with what has gone stale meanwhile.

use crate::engine::Engine;
use crate::exec::Thread;
use crate::exec::inspect::{Frame, Library};
use crate::plan::Rng;
use crate::plan::site::{Point, Site};
use crate::plan::timing::Schedule;
use crate::triage::{Failure, Kind};
use itertools::Itertools;
use rand::seq::IndexedRandom;

/// A window that lies further out than this many frames is as likely to be anywhere.
pub const WINDOW_FRAMES: usize = 2;
/// A pointer is mostly loaded within so many accesses of its use.
const EARLIER: usize = 3;

/// Whether a schedule could bring this failure about, and tell of it.
pub fn may_be_scheduled(failure: &Failure, engine: &Engine) -> bool {
    let domain = engine.domain();
    // What shows an exit race for what it is, is a pause after the exit handlers.
    let is_at_exit = failure.threads.iter().any(Thread::is_exiting);
    // Without the GIL, a crash may be a race in C code, whose window no pause between lines can open.
    let is_below_python =
        engine.target().is_free_threaded() && failure.kind() == Kind::Crash && Schedule::is_allowed(&domain);
    // Children run freely, so no schedule decides how long one holds a descriptor.
    !is_at_exit && failure.busy_resource().is_none() && (is_below_python || Schedule::suits(&domain))
}

/// The instructions before which a thread may be held, each with its weight.
#[derive(Default)]
pub struct Windows {
    sites: Vec<(Site, f64)>,
    /// How many threads were alive beside the main one.
    spawned: u32,
}

impl Windows {
    /// There are none unless the processor faulted in a process that had threads.
    pub fn of(failure: &Failure, engine: &Engine) -> Self {
        let ([thread, _, ..], Some(_), true) =
            (&failure.threads[..], failure.address, may_be_scheduled(failure, engine))
        else {
            return Self::default();
        };
        let role = thread.role();
        let frames =
            thread.frames.iter().filter(|it| !it.inlined).enumerate().filter(|(_, it)| !it.is_system());
        let sites = frames.take(WINDOW_FRAMES).flat_map(|(depth, frame)| {
            let site = move |offset| Site {
                module: frame.module.clone(),
                offset,
                point: Point::Instruction,
                thread: role,
            };
            let ends = instruction_ends(frame, depth == 0 || frame.interrupted).unwrap_or_default();
            ends.into_iter().map(move |(offset, weight)| (site(offset), weight))
        });
        Self { sites: sites.collect(), spawned: failure.threads.len() as u32 - 1 }
    }

    pub fn is_empty(&self) -> bool {
        self.sites.is_empty()
    }

    /// The first draws try the likeliest places in turn, and the rest are random.
    pub fn draw(&self, number: usize, rng: &mut Rng) -> Option<Schedule> {
        if let Some((site, _)) = self.sites.get(number).filter(|_| number <= EARLIER) {
            return Some(Schedule::holding(site, 1, 1));
        }
        let (site, _) = self.sites.choose_weighted(rng, |(_, weight)| *weight).ok()?;
        Some(Schedule::holding_any(site, self.spawned, rng))
    }
}

/// Three kinds have the same weight: the frame's own instruction, the accesses just before it, which may load again a pointer
/// that has been checked, and the calls that its function makes.
fn instruction_ends(frame: &Frame, is_innermost: bool) -> Option<Vec<(u64, f64)>> {
    let library = Library::open(frame.path.as_ref())?;
    let end_of = |address| library.instruction_end(address);
    // Any other frame has its return address, which is where its call ends.
    let own = if is_innermost { end_of(frame.offset)? } else { frame.offset };
    let accesses = frame.function_offset.into_iter().flat_map(|start| library.access_ends(start..own));
    let earlier = accesses.tail(EARLIER).rev().collect();
    let calls = frame.function.iter().flat_map(|name| library.calls_in(name)).filter_map(end_of).collect();
    let weighed = |ends: Vec<u64>| ends.iter().map(|&end| (end, 1.0 / ends.len() as f64)).collect_vec();
    Some([vec![own], earlier, calls].into_iter().flat_map(weighed).collect())
}

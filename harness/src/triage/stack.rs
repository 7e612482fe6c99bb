//! Picks the frames that tell one bug from another, as the skip lists of Mozilla's Socorro do.

use crate::exec::inspect::Frame;
use crate::exec::{Crash, Thread};
use std::collections::BTreeSet;

/// Functions that report a failure or manage memory for their caller, wherever they are linked.
/// Stored signatures depend on these two lists.
const SKIPPED: [&str; 7] = ["abort", "raise", "gsignal", "pthread_kill", "malloc_printerr", "free", "malloc"];
const SKIPPED_PREFIXES: [&str; 27] = [
    "__aarch64_",
    "__pthread_kill",
    "__assert",
    "__libc_",
    "_int_",
    "__cxa_",
    "__cxxabiv1::",
    "__gnu_cxx::",
    "_Unwind_",
    "__gxx_personality",
    "operator new",
    "operator delete",
    "std::",
    "core::",
    "alloc::",
    "<std::",
    "<core::",
    "<alloc::",
    "rust_panic",
    "rust_begin_unwind",
    "__rust",
    "fatal_error",
    "_Py_FatalError",
    "faulthandler_",
    "_PyMem_Debug",
    "__asan",
    "__sanitizer",
];

/// Rust crates that implement locks. A thread that is in one of them is waiting for its caller's reasons.
const LOCK_CRATES: [&str; 3] = ["parking_lot::", "parking_lot_core::", "lock_api::"];

/// A signature names the function that crashed and its caller. More would split a bug by who reached it.
const SIGNATURE_DEPTH: usize = 2;

fn is_skipped(frame: &Frame) -> bool {
    let is_listed = |name: &str| {
        SKIPPED.contains(&name) || SKIPPED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    frame.is_system() || frame.function.as_deref().is_some_and(is_listed)
}

fn is_lock(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
    LOCK_CRATES.iter().any(|prefix| name.starts_with(prefix))
}

/// Without debug information, a lambda that was inlined shows only in the name of its caller.
fn holds_lambda(frame: &Frame) -> bool {
    !frame.is_system() && frame.function.as_ref().is_some_and(|name| name.contains("{lambda"))
}

/// The stack from the fault outward, which leaves out the signal handlers that ran after the fault.
fn from_fault(frames: &[Frame]) -> &[Frame] {
    let interrupted = frames.iter().rposition(|frame| frame.interrupted).unwrap_or(0);
    let inlined = frames[..interrupted].iter().rev().take_while(|frame| frame.inlined).count();
    &frames[interrupted - inlined..]
}

/// The frames that say where a failure is, innermost first, with the inlined ones among them.
///
/// That leaves out signal handlers, the functions that report a failure, the standard library and locks.
/// In a thread that waits for a lock it also leaves out the crates through which the lock was reached.
pub fn telling_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let is_own = |frame: &Frame| !is_skipped(frame) && !frame.is_standard_library() && !is_lock(frame);
    let frames = from_fault(frames);
    let has_own = frames.iter().any(is_own);
    let skips_crates =
        frames.iter().any(is_lock) && frames.iter().any(|frame| is_own(frame) && frame.is_local_source());
    frames.iter().filter(move |frame| match has_own {
        true => is_own(frame) && (frame.is_local_source() || !skips_crates),
        false => holds_lambda(frame),
    })
}

/// The frames that a signature is made of. Inlined frames come and go with debug information, so they do
/// not count.
pub fn signature_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let frames = from_fault(frames).iter().filter(|frame| !frame.inlined);
    let has_own = !frames.clone().all(is_skipped);
    frames.filter(move |frame| if has_own { !is_skipped(frame) } else { holds_lambda(frame) })
}

fn names(frames: &[Frame], count: usize) -> String {
    let mut names: Vec<_> = signature_frames(frames).map(Frame::name).collect();
    // A function that calls itself may crash at any depth.
    names.dedup();
    names.truncate(count);
    names.join(" < ")
}

/// The place of a crash for its signature, unless its stack was not captured.
pub fn place(crash: &Crash) -> Option<String> {
    // Python's stack alone does not tell where native code has crashed.
    let thread =
        crash.threads.first().filter(|thread| !thread.frames.is_empty() || thread.python.is_empty())?;
    if let Some(heap) = &crash.heap {
        let frames = if heap.exact { &thread.frames } else { &heap.block.allocated };
        return Some(format!(
            "{:?} {} {}",
            heap.misuse,
            if heap.exact { "in" } else { "of a block from" },
            names(frames, 1)
        ));
    }
    if let Some(cycle) = recursion(&thread.frames) {
        return Some(format!("recursion of {cycle}"));
    }
    let native = names(&thread.frames, SIGNATURE_DEPTH);
    // `os.abort()` and calls through ctypes have the same native frames wherever they are made, so the
    // Python function that made them is added.
    let is_generic = |frame: &Frame| {
        frame.module.starts_with("libffi")
            || frame.module.starts_with("_ctypes")
            || frame.is_interpreter() && crash.address.is_none()
    };
    let caller =
        thread.python.first().filter(|_| signature_frames(&thread.frames).next().is_some_and(is_generic));
    Some(caller.map_or_else(|| native.clone(), |caller| format!("{native} from {}", caller.function)))
}

/// If the stack overflowed in a recursion, the function of the cycle whose name sorts first. Which function
/// touched the guard page is a matter of chance.
fn recursion(frames: &[Frame]) -> Option<String> {
    /// The unwinder stops here, so a shorter stack has not overflowed.
    const FULL: usize = 64;
    /// The innermost frames may be calls that the cycle makes, and not part of it.
    const OUTSIDE_CYCLE: usize = FULL / 4;
    /// So few functions in the remaining 48 frames means that each appears eight times on average.
    const LONGEST_CYCLE: usize = 6;
    let calls: Vec<_> = frames.iter().filter(|frame| !frame.inlined).collect();
    let deep = calls.get(OUTSIDE_CYCLE..FULL)?;
    let names: BTreeSet<_> = deep.iter().map(|frame| frame.name()).collect();
    // Any deep Python stack repeats a few functions of the interpreter.
    let repeats = names.len() <= LONGEST_CYCLE && deep.iter().any(|frame| !frame.is_interpreter());
    names.into_iter().next().filter(|_| repeats)
}

/// The place of a deadlock for its signature: the functions in which threads wait for a mutex.
pub fn blocked_places(threads: &[Thread]) -> Option<String> {
    let place = |thread: &Thread| match thread.python.first() {
        Some(_) => {
            let is_waiting = |file: &str| {
                ["threading.py", "queue.py", "selectors.py"].iter().any(|name| file.ends_with(name))
            };
            thread
                .python
                .iter()
                .find(|frame| !is_waiting(&frame.file))
                .map(|frame| frame.function.clone())
                .unwrap_or_default()
        }
        None => names(&thread.frames, 1),
    };
    let mut places: BTreeSet<_> =
        threads.iter().filter(|thread| thread.waits_for.is_some()).map(place).collect();
    // If none waits for a mutex, only the first thread counts, because the number of idle workers varies.
    if places.is_empty() {
        places.insert(place(threads.first()?));
    }
    Some(places.into_iter().collect::<Vec<_>>().join(", "))
}

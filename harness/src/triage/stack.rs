//! Picks the frames that tell one bug from another, as Socorro's signature lists do.

use crate::exec::inspect::Frame;
use crate::exec::{Crash, Thread};
use std::collections::BTreeSet;

/// Functions that report a failure or manage memory for their caller, wherever they are linked.
const BYSTANDERS: [&str; 7] =
    ["abort", "raise", "gsignal", "pthread_kill", "malloc_printerr", "free", "malloc"];
const BYSTANDER_PREFIXES: [&str; 26] = [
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

fn is_bystander(frame: &Frame) -> bool {
    let is_listed = |name: &str| {
        BYSTANDERS.contains(&name) || BYSTANDER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    frame.is_system() || frame.function.as_deref().is_some_and(is_listed)
}

/// The stack from the fault outward, without signal handlers and bystanders.
pub fn telling_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let fault = frames.iter().rposition(|frame| frame.interrupted).unwrap_or(0);
    let has_own = !frames[fault..].iter().all(is_bystander);
    // Without debug information, a lambda that was inlined shows only in the name of its caller.
    let holds_lambda = |frame: &Frame| frame.function.as_ref().is_some_and(|name| name.contains("{lambda"));
    frames[fault..].iter().filter(move |frame| {
        if has_own { !is_bystander(frame) } else { holds_lambda(frame) && !frame.is_system() }
    })
}

fn names(frames: &[Frame], count: usize) -> String {
    let mut names: Vec<_> = telling_frames(frames).map(Frame::name).collect();
    // A recursion overflows the stack at any depth.
    names.dedup();
    names.truncate(count);
    names.join(" < ")
}

/// Nothing where there is no stack.
pub fn place(crash: &Crash) -> Option<String> {
    let thread = crash.threads.first()?;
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
    let native = names(&thread.frames, 2);
    // `os.abort()` and calls through ctypes look the same from wherever they are made.
    let is_generic = |frame: &Frame| {
        frame.module.starts_with("libffi")
            || frame.module.starts_with("_ctypes")
            || frame.is_interpreter() && crash.address.is_none()
    };
    let caller =
        thread.python.first().filter(|_| telling_frames(&thread.frames).next().is_some_and(is_generic));
    Some(caller.map_or_else(|| native.clone(), |caller| format!("{native} from {}", caller.function)))
}

/// One name for a stack that overflowed, whichever function of the cycle, or below it, was last.
fn recursion(frames: &[Frame]) -> Option<String> {
    const FULL: usize = 64;
    let deep: BTreeSet<_> = frames.get(FULL / 4..FULL)?.iter().map(Frame::name).collect();
    let repeats = deep.len() <= 6 && frames[FULL / 4..].iter().any(|frame| !frame.is_interpreter());
    deep.into_iter().next().filter(|_| repeats)
}

/// Where the threads of a deadlock wait. Those that wait for a mutex are the ones that matter.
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
    // Idle workers come and go, so otherwise only the first thread counts.
    if places.is_empty() {
        places.insert(place(threads.first()?));
    }
    Some(places.into_iter().collect::<Vec<_>>().join(", "))
}

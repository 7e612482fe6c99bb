//! Finds the thread states of every interpreter.
//!
//! Before 3.13 the heads of the two lists move between patch releases and are not published, so they are
//! found by trying offsets until one leads to a real thread.

use super::runtime::Runtime;
use crate::arch::Native;
use crate::arch::linux::Runtime as _;
use crate::exec::system::linux::inspector::memory::Memory;

/// The first fields of `PyThreadState`, the same in every version.
const PREV: u64 = 0;
const NEXT: u64 = 8;
const INTERP: u64 = 16;

/// How far into `_PyRuntime` and `PyInterpreterState` to look. Every version has the heads well within this.
const RUNTIME_SPAN: u64 = 2048;
const INTERPRETER_SPAN: u64 = 12 << 10;

/// These end the walk of a list that is damaged.
const MAX_INTERPRETERS: usize = 64;
const MAX_THREADS: usize = 1024;

pub struct ThreadState {
    pub address: u64,
    pub pthread: u64,
}

/// Where the lists start in one version's structures.
#[derive(Clone, Copy)]
pub struct Heads {
    minor: u8,
    /// The offset of `interpreters.head` in `_PyRuntime`. `interpreters.main` follows it.
    interpreters: u64,
    /// The offset of `threads.head` in `PyInterpreterState`.
    threads: u64,
}

impl Heads {
    /// The heads that the interpreter publishes, if it does.
    pub fn published(runtime: &Runtime) -> Option<Self> {
        let (interpreters, threads) = runtime.layout.list_heads?;
        Some(Self { minor: runtime.minor, interpreters, threads })
    }

    pub fn scan(memory: &mut Memory, runtime: &Runtime) -> Option<Self> {
        (0..RUNTIME_SPAN).step_by(8).find_map(|interpreters| {
            memory.pointer(runtime.address + interpreters)?;
            let mut guesses = (0..INTERPRETER_SPAN).step_by(8).map(|threads| Self {
                minor: runtime.minor,
                interpreters,
                threads,
            });
            guesses.find(|heads| heads.hold(memory, runtime))
        })
    }

    #[cfg(any(fuzzing, test))]
    pub fn at_start(minor: u8) -> Self {
        Self { minor, interpreters: 0, threads: 8 }
    }

    /// Whether these offsets lead to a list that has a real thread in it.
    pub fn hold(self, memory: &mut Memory, runtime: &Runtime) -> bool {
        let interpreter = memory.pointer(runtime.address + self.interpreters);
        let Some(interpreter) = interpreter.filter(|_| self.minor == runtime.minor) else {
            return false;
        };
        let states = self.states_of(interpreter, memory, runtime);
        let words = |state: &ThreadState| {
            (state.pthread..state.pthread.saturating_add(Native::SELF_POINTER_SPAN)).step_by(8)
        };
        states.iter().flat_map(words).any(|at| memory.word(at) == Some(at))
    }

    /// Newest interpreter first, and within it newest thread first.
    pub fn thread_states(self, memory: &mut Memory, runtime: &Runtime) -> Vec<ThreadState> {
        let head = runtime.address + self.interpreters;
        let mut interpreters = Vec::new();
        let mut next = memory.pointer(head);
        while let Some(interpreter) = next
            && interpreters.len() < MAX_INTERPRETERS
            && !interpreters.contains(&interpreter)
        {
            interpreters.push(interpreter);
            next = memory.pointer(interpreter + runtime.layout.next_interpreter);
        }
        let main = memory.pointer(head + 8);
        interpreters.extend(main.filter(|main| !interpreters.contains(main)));
        let states = |interpreter| self.states_of(interpreter, memory, runtime);
        interpreters.into_iter().flat_map(states).collect()
    }

    fn states_of(self, interpreter: u64, memory: &mut Memory, runtime: &Runtime) -> Vec<ThreadState> {
        let mut states = Vec::new();
        let mut previous = 0;
        let mut next = memory.pointer(interpreter + self.threads);
        while let Some(address) = next
            && states.len() < MAX_THREADS
            && memory.word(address + INTERP) == Some(interpreter)
            && memory.word(address + PREV) == Some(previous)
            && let Some(pthread) = memory.word(address + runtime.layout.thread_id)
        {
            states.push(ThreadState { address, pthread });
            previous = address;
            next = memory.pointer(address + NEXT);
        }
        states
    }
}

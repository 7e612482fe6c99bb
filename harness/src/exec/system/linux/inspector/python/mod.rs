//! Python stacks, read from CPython's own structures as py-spy does, so that they are there even
//! when the interpreter is too broken to print them.

mod debug_offsets;
mod frames;
mod layout;
pub mod line_table;
#[cfg(test)]
mod line_table_tests;
mod objects;
mod runtime;
mod threads;

use serde::{Deserialize, Serialize};

use super::files::Modules;
use super::memory::Memory;
use crate::arch::Native;
use crate::arch::linux::Runtime as _;
use crate::exec::inspect::PythonFrame;
use frames::FrameReader;
use runtime::Runtime;
use threads::Heads;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonThread {
    /// `PyThreadState.thread_id`, which is the address of the thread's descriptor.
    pub pthread: u64,
    /// Innermost first.
    pub frames: Vec<PythonFrame>,
}

impl PythonThread {
    pub fn has_thread_pointer(&self, pointer: u64) -> bool {
        (pointer.saturating_sub(Native::DESCRIPTOR_DEPTH)..=pointer).contains(&self.pthread)
    }
}

#[derive(Default)]
pub(super) struct Reader {
    /// What the last scan found. It is checked on each use, so another interpreter only costs a scan.
    heads: Option<Heads>,
}

impl Reader {
    pub fn threads(&mut self, modules: &mut Modules) -> Option<Vec<PythonThread>> {
        let runtime = Runtime::find(modules)?;
        let mut memory = Memory::new(modules.process);
        let heads = Heads::published(&runtime)
            .or_else(|| self.heads.filter(|heads| heads.hold(&mut memory, &runtime)))
            .or_else(|| Heads::scan(&mut memory, &runtime))?;
        self.heads = Some(heads);

        let states = heads.thread_states(&mut memory, &runtime);
        let mut reader = FrameReader::new(memory, &runtime);
        let threads = states
            .into_iter()
            .map(|state| PythonThread { pthread: state.pthread, frames: reader.stack(state.address) });
        Some(threads.filter(|thread| !thread.frames.is_empty()).collect())
    }
}

/// Reads the memory at `address` as the runtime and as a thread state of each version.
#[cfg(any(fuzzing, test))]
pub(super) fn fuzz(process: &super::Process, address: u64) {
    for minor in 8..=15 {
        let published = || debug_offsets::layout(&mut Memory::new(process), address, minor);
        let Some(layout) = layout::Layout::of(minor).or_else(published) else { continue };
        let (runtime, mut memory) = (Runtime { address, code_type: 0, minor, layout }, Memory::new(process));
        Heads::at_start(minor).thread_states(&mut memory, &runtime);
        FrameReader::new(memory, &runtime).stack(address);
    }
}

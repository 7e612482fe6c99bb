//! Reads native and Python stacks out of another process, which must be stopped or blocked.
//!
//! Nothing here uses ptrace. Its memory and its files may hold anything,
//! so whatever cannot be read is left out of the result, and is never an error.

mod files;
#[cfg(any(fuzzing, test))]
mod fuzzing;
mod memory;
mod process;
mod python;
#[cfg(test)]
mod tests;
mod unwind;

#[cfg(any(fuzzing, test))]
pub use fuzzing::fuzz;
pub use process::Process;
pub use python::PythonThread;

use crate::arch::linux::Runtime;
use crate::arch::{Conventions, FrameRegisters, Native};
use crate::exec::inspect::binary::Activation;
use crate::exec::inspect::frame::{self, Frame, module_name};
use crate::exec::inspect::place::{Pc, Place};
use files::Files;
use memory::{Memory, SavedStack};
use unwind::Unwinder;

/// Captures stacks, and remembers what it learns about files so that the next capture is cheap.
#[derive(Default)]
pub struct Inspector {
    files: Files,
    unwinder: Unwinder,
    python: python::Reader,
}

impl Inspector {
    /// The stack of a stopped thread: innermost first, at most 64 calls and those inlined into them.
    pub fn stack(&mut self, process: &Process, registers: FrameRegisters) -> Vec<Frame> {
        let mut memory = Memory::new(process);
        let mut modules = self.files.of(process);
        let read = |address| memory.word(address);
        self.unwinder.walk(&mut modules, registers, Pc::Exact, read)
    }

    /// The stack in `memory`, a copy taken earlier from `sp` upward, as far as the copy reaches.
    /// `ip` is a return address, and `sp` is what it will be after that return.
    pub fn saved_stack(&mut self, process: &Process, registers: FrameRegisters, memory: &[u8]) -> Vec<Frame> {
        let saved = SavedStack::new(registers.sp, memory);
        let mut modules = self.files.of(process);
        let read = |address| saved.word(address);
        self.unwinder.walk(&mut modules, registers, Pc::Return, read)
    }

    /// The frame of the call that returns to `return_address`.
    pub fn frame_at(&mut self, process: &Process, return_address: u64) -> Frame {
        let place = self.files.of(process).place(return_address, Pc::Return);
        place.map(|place| place.frame()).unwrap_or_default()
    }

    /// Like [`Self::frame_at`], but for an address in a file, and so without a process.
    pub fn describe(&mut self, path: &str, return_offset: u64) -> Frame {
        self.describe_as(path, return_offset, Pc::Return)
    }

    /// Like [`Self::describe`], but for the address of an instruction and not a return address.
    pub fn describe_instruction(&mut self, path: &str, offset: u64) -> Frame {
        self.describe_as(path, offset, Pc::Exact)
    }

    /// Where the instruction that ends at `offset` is in the source, outside what a standard library has had
    /// inlined there.
    pub fn own_place(&mut self, path: &str, offset: u64) -> String {
        let binary = self.files.by_path(path.as_ref());
        let frames = Place { path: path.as_ref(), binary, offset, pc: Pc::Return }.frames(true);
        let frame = frames.iter().find(|it| !it.is_standard_library()).or(frames.last());
        frame.map(|it| if it.is_system() { it.name() } else { it.place() }).unwrap_or_default()
    }

    /// The start of the function that holds `address`.
    pub fn function_start(&mut self, process: &Process, address: u64) -> Option<u64> {
        let loaded = self.files.of(process).load(process.code_at(address)?)?;
        Some(loaded.binary.function_at(address.wrapping_sub(loaded.bias))?.start.wrapping_add(loaded.bias))
    }

    /// Whether `address` lies in the module that holds the instruction at `code`.
    pub fn is_static(&mut self, process: &Process, code: u64, address: u64) -> bool {
        let loaded = process.code_at(code).and_then(|mapping| self.files.of(process).load(mapping));
        loaded.is_some_and(|loaded| loaded.binary.elf.has_address(address.wrapping_sub(loaded.bias)))
    }

    /// What a stopped thread's own code calls the memory at `address`, or else its symbol. `general` are the
    /// thread's registers by DWARF's numbers.
    pub fn variable_at(
        &mut self,
        process: &Process,
        registers: FrameRegisters,
        general: &[u64],
        address: u64,
    ) -> Option<String> {
        /// An access is seldom made further than this inside a standard library.
        const CALLS: usize = 4;
        let mut modules = self.files.of(process);
        let (mut registers, mut general, mut pc) =
            (registers, Vec::from_iter(general.iter().copied().map(Some)), Pc::Exact);
        for _ in 0..CALLS {
            let Some(place) = modules.place(registers.ip, pc) else { break };
            let read = |address| process.word(address);
            let caller = self.unwinder.by_rules(&place, registers, &mut { read });
            let bias = registers.ip.wrapping_sub(place.offset);
            let call =
                Activation { bias, registers: &general, frame_address: caller.map(|it| it.sp), read: &read };
            let lines =
                place.binary.as_ref().filter(|_| place.frame().is_local_source()).and_then(|it| it.lines());
            if let Some(name) = lines.and_then(|it| it.name_at(pc.instruction(place.offset), &call, address))
            {
                return Some(name);
            }
            let Some(caller) = caller else { break };
            (registers, pc) = (caller, Pc::Return);
            general.fill(None);
            (general[Native::STACK_POINTER], general[Native::FRAME_POINTER]) =
                (Some(caller.sp), Some(caller.bp));
        }
        let mut loaded = process.code().iter().filter_map(|mapping| modules.load(mapping));
        loaded.find_map(|loaded| loaded.binary.variable_at(address.wrapping_sub(loaded.bias)))
    }

    fn describe_as(&mut self, path: &str, offset: u64, pc: Pc) -> Frame {
        let binary = self.files.by_path(path.as_ref());
        Place { path: path.as_ref(), binary, offset, pc }.frame()
    }

    /// The run-time address of `offset` in the module with this file name.
    pub fn address_of(&mut self, process: &Process, module: &str, offset: u64) -> Option<u64> {
        let mut modules = self.files.of(process);
        let loaded = process
            .code()
            .iter()
            .filter(|mapping| module_name(&mapping.path) == module)
            .find_map(|mapping| modules.load(mapping))?;
        Some(offset.wrapping_add(loaded.bias))
    }

    /// The threads that are running Python code. Empty unless this is a known CPython.
    pub fn python_stacks(&mut self, process: &Process) -> Vec<PythonThread> {
        let threads = self.python.threads(&mut self.files.of(process));
        threads.unwrap_or_default()
    }

    /// Its address, where glibc is loaded as a library.
    pub fn glibc_function(&mut self, process: &Process, name: &'static str) -> Option<u64> {
        let libc = process.code().iter().find(|mapping| frame::is_glibc(&module_name(&mapping.path)))?;
        let libc = self.files.of(process).load(libc)?;
        Some(libc.bias.wrapping_add(libc.binary.export(name)?))
    }

    /// The `errno` of the thread with this thread pointer, where glibc is loaded as a library.
    pub fn errno(&mut self, process: &Process, thread_pointer: u64) -> Option<i32> {
        let (function, mut code) = (self.glibc_function(process, "__errno_location")?, [0; 24]);
        process.read(function, &mut code);
        let slot = Native::errno_slot(&code, function)?;
        Some(process.word(thread_pointer.wrapping_add(process.word(slot)?))? as i32)
    }

    /// The frame of the instruction at `address`, if it is in the program's own code.
    pub fn own_code_at(&mut self, process: &Process, address: u64) -> Option<Frame> {
        let module = module_name(&process.code_at(address)?.path);
        let place =
            (!frame::is_runtime(&module)).then(|| self.files.of(process).place(address, Pc::Exact))??;
        Some(place.frame())
    }
}

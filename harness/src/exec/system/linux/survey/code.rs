//! What a survey reads out of the program's code and stacks.

use crate::arch::{Conventions, Decode, Flow, Instruction, Native, Registers};
use crate::exec::inspect::Frame;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::exec::system::linux::stopped;
use std::ops::Range;

/// An instruction of the program's own code.
pub struct Decoded {
    pub instruction: Instruction,
    pub module: String,
    pub offset: u64,
    /// Whether it belongs to Rust's standard library or to the compiler's helpers, which are linked into the
    /// program but share data of their own between threads.
    pub is_library: bool,
    /// Whether it is in a function that is one atomic operation.
    pub is_atomic: bool,
    /// Whether it is in the program's own file, and not in a shared library.
    pub is_in_program: bool,
}

/// Decodes the instruction at `address`. Returns `None` for the runtime's code, and for generated code,
/// which has no module and offset that a plan could name.
pub fn decode(process: &Process, address: u64, inspector: &mut Inspector) -> Option<Decoded> {
    let Frame { module, path, offset, function, .. } = inspector.own_code_at(process, address)?;
    let (instruction, name) = (stopped::instruction_at(process, address)?, function.unwrap_or_default());
    let (is_library, is_atomic) = (is_library(&name), atomic_argument(&name).is_some());
    Some(Decoded {
        instruction,
        module,
        offset,
        is_library,
        is_atomic,
        is_in_program: process.is_program(&path),
    })
}

fn is_library(function: &str) -> bool {
    let name = function.trim_start_matches('<');
    // C++ inlines a thread's lambda into a function of this class.
    ["std::", "core::", "alloc::"].iter().any(|prefix| name.starts_with(prefix))
        && !name.contains("_State_impl")
        || Native::atomic_helper(name).is_some()
}

/// Which argument points to the memory, if the function is one atomic operation. An unoptimized Rust build
/// leaves each as a function.
pub fn atomic_argument(function: &str) -> Option<usize> {
    let is_rusts = function.trim_start_matches('<').starts_with("core::sync::atomic::");
    is_rusts.then_some(0).or_else(|| Native::atomic_helper(function))
}

/// The call in the program's own code that an atomic operation returns to, and its address.
pub fn atomic_caller(
    process: &Process,
    registers: &Registers,
    inspector: &mut Inspector,
) -> Option<(u64, Frame)> {
    let mut frames = inspector.stack(process, stopped::frame(registers)).into_iter().filter(|it| !it.inlined);
    let caller = frames.find(|frame| frame.function.as_deref().and_then(atomic_argument).is_none())?;
    (!is_library(caller.function.as_deref()?)).then_some(())?;
    Some((inspector.address_of(process, &caller.module, caller.offset)?, caller))
}

/// The nearest return address in the program's own code.
pub fn own_caller(process: &Process, registers: &Registers, inspector: &mut Inspector) -> Option<u64> {
    let frames = inspector.stack(process, stopped::frame(registers));
    let caller = frames.iter().filter(|frame| !frame.inlined).skip(1).find(|frame| !frame.is_runtime())?;
    inspector.address_of(process, &caller.module, caller.offset)
}

/// The nearest return address in the program's own file.
pub fn caller_in_program(process: &Process, registers: &Registers, inspector: &mut Inspector) -> Option<u64> {
    let frames = inspector.stack(process, stopped::frame(registers));
    let caller = frames.iter().find(|frame| !frame.is_runtime() && process.is_program(&frame.path))?;
    inspector.address_of(process, &caller.module, caller.offset)
}

/// Where a loop can be left: after its `body`, and by the branches within it.
pub fn loop_exits(process: &Process, body: Range<u64>) -> Vec<u64> {
    /// Only one page of a long loop is searched for exits, since a thread has only four breakpoints to put
    /// on them.
    const MAX_BODY: u64 = 4096;
    let mut bytes = vec![0; (body.end - body.start).min(MAX_BODY) as usize];
    let len = process.read(body.start, &mut bytes);
    let targets = Instruction::all(&bytes[..len], body.start).flat_map(|it| match it.flow() {
        Flow::Branch(target) => vec![target],
        _ => it.exits().unwrap_or_default(),
    });
    let mut exits = vec![body.end];
    exits.extend(targets.filter(|target| !body.contains(target)));
    exits.dedup();
    exits.retain(|&exit| stopped::may_stop_at(process, exit));
    exits
}

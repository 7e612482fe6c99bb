//! The scheduling points at shared accesses: traps that are written into the target's code.
//!
//! A trap is taken out only when a thread has run into it, so nothing is ever written to an address whose
//! module may have been unloaded. A fork inherits the traps, and loses each in the same way.

use crate::arch::linux::Tracing;
use crate::arch::{Decode, Instruction, Native};
use crate::control::MAX_TRAPS;
use crate::exec::system::linux::inspector::{Inspector, Process};
use crate::plan::timing::Schedule;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// An access further into its function than this gets no trap, since all before it has to be decoded.
const LONGEST_FUNCTION: u64 = 1 << 18;

pub struct Access {
    pub module: String,
    /// Where the instruction ends.
    pub offset: u64,
    pub instruction: Instruction,
    original: [u8; Native::TRAP.len()],
    hits: u32,
}

pub struct Points {
    /// Those whose module has not been loaded yet.
    unplaced: BTreeSet<(String, u64)>,
    placed: HashMap<u64, Access>,
    /// That of the scheduled process. Unlike other ways of writing to a process, it can change code.
    memory: Option<File>,
}

fn memory_of(tid: i32) -> Option<File> {
    File::options().write(true).open(format!("/proc/{tid}/mem")).ok()
}

impl Points {
    pub fn new(schedule: &Schedule) -> Self {
        Self { unplaced: schedule.instructions(), placed: HashMap::new(), memory: None }
    }

    /// Sets the traps of the modules that the process has loaded by now. A plan may be for another build, so
    /// each instruction is found by decoding its function from the start.
    pub fn place(&mut self, pid: i32, inspector: &mut Inspector) {
        let Some(process) = (!self.unplaced.is_empty()).then(|| Process::open(pid).ok()).flatten() else {
            return;
        };
        let (mut found, mut biases) = (Vec::new(), HashMap::new());
        self.unplaced.retain(|(module, offset)| {
            let bias =
                biases.entry(module.clone()).or_insert_with(|| inspector.address_of(&process, module, 0));
            let Some(bias) = *bias else { return true };
            found.extend(find(&process, module, *offset, bias, inspector));
            false
        });
        self.memory = self.memory.take().or_else(|| memory_of(pid));
        for access in found {
            let address = access.instruction.address();
            if self.memory.as_ref().is_some_and(|memory| memory.write_all_at(Native::TRAP, address).is_ok()) {
                self.placed.insert(address, access);
            }
        }
    }

    pub fn at(&self, address: u64) -> Option<&Access> {
        self.placed.get(&address)
    }

    /// Takes a trap out for one step of the scheduled process.
    pub fn lift(&self, address: u64) {
        self.write(self.memory.as_ref(), address);
    }

    /// Puts it back, unless it has been hit so often that it would make the trial crawl.
    pub fn reset(&mut self, address: u64) {
        if let (Some(access), Some(memory)) = (self.placed.get_mut(&address), &self.memory) {
            access.hits += 1;
            if access.hits < MAX_TRAPS {
                _ = memory.write_all_at(Native::TRAP, address);
            }
        }
    }

    /// Takes a trap out of the process of this thread, for good. Returns whether that could be done.
    pub fn remove(&self, tid: i32, address: u64) -> bool {
        self.write(memory_of(tid).as_ref(), address)
    }

    fn write(&self, memory: Option<&File>, address: u64) -> bool {
        let both = memory.zip(self.placed.get(&address));
        both.is_some_and(|(memory, access)| memory.write_all_at(&access.original, address).is_ok())
    }
}

fn find(
    process: &Process,
    module: &str,
    offset: u64,
    bias: u64,
    inspector: &mut Inspector,
) -> Option<Access> {
    let end = offset.wrapping_add(bias);
    let start = inspector.function_start(process, end.checked_sub(1)?)?;
    let mut code = vec![0; end.checked_sub(start).filter(|&len| len <= LONGEST_FUNCTION)? as usize];
    (process.read(start, &mut code) == code.len()).then_some(())?;
    let instruction = Instruction::last_for_trap(&code, start)?;
    let original = *code[(instruction.address() - start) as usize..].first_chunk()?;
    Some(Access { module: module.into(), offset, instruction, original, hits: 0 })
}

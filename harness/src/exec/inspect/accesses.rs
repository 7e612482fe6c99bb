//! Lists the instructions near a point that may touch shared memory: the places where pausing a
//! thread can widen a race, as in DataCollider (Erickson et al., 2010).

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register, UsedMemory,
};
use serde::{Deserialize, Serialize};

use super::binary::Binary;

const MAX_ACCESSES: usize = 2000;
const MAX_DEPTH: u32 = 3;
const MAX_FUNCTIONS: usize = 2000;
const MAX_INSTRUCTIONS: usize = 200_000;

/// An instruction that reads or writes memory which another thread might use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    /// The instruction's ELF virtual address.
    pub offset: u64,
    /// The address of the following instruction.
    pub next: u64,
    pub writes: bool,
    pub atomic: bool,
}

/// Searches breadth first from the function that holds `offset`.
pub(super) fn near(binary: &Binary, offset: u64) -> Vec<Access> {
    let Some(first) = binary.function_at(offset) else {
        return Vec::new();
    };
    let mut seen = HashSet::from([first.start]);
    let mut queue = VecDeque::from([(first, 0)]);
    let mut factory = InstructionInfoFactory::new();
    let mut accesses = Vec::new();
    while accesses.len() < MAX_ACCESSES
        && let Some((function, depth)) = queue.pop_front()
    {
        let mut rbp_is_frame = binary.starts_with_frame(function.start);
        for instruction in decode(binary, &function) {
            rbp_is_frame |= sets_up_frame(&instruction);
            let used = factory.info(&instruction).used_memory().iter();
            let shared = used.filter(|memory| may_be_shared(binary, memory, rbp_is_frame));
            accesses.extend(access(&instruction, shared));
            if depth < MAX_DEPTH
                && seen.len() < MAX_FUNCTIONS
                && let Some(target) = referenced(binary, &instruction)
                && !function.contains(&target)
                && let Some(callee) = binary.function_at(target)
                && seen.insert(callee.start)
            {
                queue.push_back((callee, depth + 1));
            }
        }
        if depth == 0 {
            accesses.sort_by_key(|access: &Access| access.offset.abs_diff(offset));
        }
    }
    accesses.truncate(MAX_ACCESSES);
    accesses
}

/// Stops at the first invalid instruction: a breakpoint set in data would corrupt it.
fn decode<'b>(binary: &'b Binary, range: &Range<u64>) -> impl Iterator<Item = Instruction> + 'b {
    let code = binary.elf.bytes_from(range.start).unwrap_or_default();
    let length = range.end.saturating_sub(range.start) as usize;
    let code = code.get(..length).unwrap_or(code);
    Decoder::with_ip(64, code, range.start, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
        .take(MAX_INSTRUCTIONS)
}

fn sets_up_frame(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_register() == Register::RBP
        && instruction.op1_register() == Register::RSP
}

fn may_be_shared(binary: &Binary, memory: &UsedMemory, rbp_is_frame: bool) -> bool {
    if memory.access() == OpAccess::NoMemAccess || memory.segment() == Register::FS {
        return false;
    }
    match (memory.base(), memory.index()) {
        (Register::RSP, _) => false,
        (Register::RBP, _) => !rbp_is_frame,
        // The decoder has already turned a rip-relative address into an absolute one.
        (Register::None, Register::None) => {
            let address = memory.displacement();
            binary.elf.is_writable(address) && !binary.linkage().is_got(address)
        }
        _ => true,
    }
}

fn access<'a>(
    instruction: &Instruction,
    shared: impl Iterator<Item = &'a UsedMemory>,
) -> Option<Access> {
    let writes = shared
        .map(|memory| !matches!(memory.access(), OpAccess::Read | OpAccess::CondRead))
        .reduce(|a, b| a || b)?;
    Some(Access {
        offset: instruction.ip(),
        next: instruction.next_ip(),
        writes,
        atomic: instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg,
    })
}

/// The address in this file that `instruction` calls, jumps to or takes.
///
/// A shared library reaches its own exported functions through the PLT and GOT, so those are
/// looked through.
fn referenced(binary: &Binary, instruction: &Instruction) -> Option<u64> {
    let linkage = binary.linkage();
    let slot = |i: &Instruction| {
        i.is_ip_rel_memory_operand()
            .then(|| i.ip_rel_memory_address())
    };
    let target = if instruction.op0_kind() == OpKind::NearBranch64 {
        instruction.near_branch_target()
    } else if instruction.mnemonic() == Mnemonic::Lea {
        slot(instruction)?
    } else {
        linkage.definition(slot(instruction)?)?
    };
    if !linkage.is_plt(target) {
        return Some(target);
    }
    const STUB_SIZE: u64 = 16;
    let stub = target..target.saturating_add(STUB_SIZE);
    let jump = decode(binary, &stub).find(|i| i.mnemonic() == Mnemonic::Jmp)?;
    linkage.definition(slot(&jump)?)
}

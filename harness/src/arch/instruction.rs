//! What the rest of the program asks of a machine instruction.

use super::conventions::Registers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// It executes many times before the next one does.
    #[allow(dead_code, reason = "not every architecture has such an instruction")]
    Repeat,
    Call,
    IndirectCall,
    Jump(u64),
    /// It may jump, or go on with the next.
    Branch(u64),
    /// Such as a return or a trap.
    Other,
}

/// The memory that an instruction is about to touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub address: u64,
    pub size: u64,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    /// It reads and then writes, and another processor's write can come between the two.
    Update,
    /// It compares, and writes only if the values are equal.
    Swap,
}

/// A load-exclusive, its store-exclusive and all that lies between them count as one instruction. Any stop
/// in between makes the store fail, and the thread would try again for ever.
pub trait Decode: Copy {
    /// The most bytes that one takes.
    const LONGEST: usize;

    /// Those in `code`, which lies at `address`.
    fn all(code: &[u8], address: u64) -> impl Iterator<Item = Self>;

    /// Whether a thread may be stopped at the instruction that follows this code.
    fn may_stop_after(code: &[u8]) -> bool;

    fn is_valid(&self) -> bool;

    fn address(&self) -> u64;

    fn end(&self) -> u64;

    fn flow(&self) -> Flow;

    /// What stays the same of it when its file is linked again.
    fn shape(&self) -> String;

    /// Whether it does the same in a single step, after a trap has stood in its place, as it would have done.
    fn bears_trap(&self) -> bool;

    /// Nothing if it can be single-stepped. Otherwise the addresses at which a thread comes out of it, as far
    /// as they are known.
    fn exits(&self) -> Option<Vec<u64>>;

    fn is_atomic(&self) -> bool;

    /// Whether it reaches memory through a pointer other than the stack's and the instruction's own.
    fn follows_pointer(&self) -> bool;

    /// Without what it pushes or pops.
    fn operands(&self, registers: &Registers) -> Vec<Operand>;

    /// All memory that it touches. Nothing if it depends on, or changes, anything but that memory and these
    /// registers.
    fn footprint(&self, registers: &Registers) -> Option<Vec<Operand>>;

    fn first(code: &[u8], address: u64) -> Option<Self> {
        Self::all(code, address).next().filter(Self::is_valid)
    }

    /// The last of `code`, if that ends with it and a trap may stand in its place.
    fn last_for_trap(code: &[u8], address: u64) -> Option<Self> {
        let last = Self::all(code, address).try_fold(None, |_, it| it.is_valid().then_some(Some(it)))??;
        let before = code.get(..(last.address() - address) as usize)?;
        let is_whole = last.end() == address + code.len() as u64;
        (is_whole && last.bears_trap() && Self::may_stop_after(before)).then_some(last)
    }

    fn falls_through(&self) -> bool {
        matches!(self.flow(), Flow::Next | Flow::Repeat)
    }

    /// Where the loop begins that it closes.
    fn loop_start(&self) -> Option<u64> {
        match self.flow() {
            Flow::Repeat => Some(self.address()),
            Flow::Jump(target) | Flow::Branch(target) => (target <= self.address()).then_some(target),
            _ => None,
        }
    }
}

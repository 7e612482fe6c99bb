//! Decodes x86-64 instructions.

use super::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
use crate::arch::conventions::Registers;
use crate::arch::instruction::{Decode, Effect, Flow, Operand};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
    UsedMemory, UsedRegister,
};
use std::cell::RefCell;

thread_local! {
    /// It keeps its buffers from one instruction to the next.
    static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

#[derive(Clone, Copy)]
pub struct Instruction(pub(super) iced_x86::Instruction);

impl Instruction {
    fn operand(&self, memory: &UsedMemory, registers: &Registers) -> Option<Operand> {
        use Mnemonic::{
            Adc, Add, And, Cmpxchg, Cmpxchg8b, Cmpxchg16b, Dec, Inc, Neg, Not, Or, Sbb, Sub, Xadd, Xor,
        };
        /// In the order in which instructions number them.
        const FIRST_EIGHT: [usize; 8] = [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI];
        let mnemonic = self.0.mnemonic();
        let is_divisible = !self.0.has_lock_prefix()
            && matches!(mnemonic, Add | Adc | Sub | Sbb | Inc | Dec | Neg | Not | And | Or | Xor | Xadd);
        let effect = match memory.access() {
            OpAccess::Read | OpAccess::CondRead => Effect::Read,
            OpAccess::ReadWrite if is_divisible => Effect::Update,
            _ if matches!(mnemonic, Cmpxchg | Cmpxchg8b | Cmpxchg16b) => Effect::Swap,
            _ => Effect::Write,
        };
        let address = memory.virtual_address(0, |register, _, _| match register {
            Register::FS => Some(registers.thread_pointer),
            _ if register.is_segment_register() => Some(0),
            _ if register.is_gpr() => {
                let number = register.full_register().number();
                Some(registers.general[FIRST_EIGHT.get(number).copied().unwrap_or(number)])
            }
            _ => None,
        })?;
        Some(Operand { address, size: memory.memory_size().size() as u64, effect })
    }

    /// An entry is empty if its address cannot be worked out.
    fn all_operands(&self, registers: &Registers) -> Vec<Option<Operand>> {
        let is_touched = |it: &&UsedMemory| !matches!(it.access(), OpAccess::None | OpAccess::NoMemAccess);
        FACTORY.with_borrow_mut(|factory| {
            let touched = factory.info(&self.0).used_memory().iter().filter(is_touched);
            touched.map(|memory| self.operand(memory, registers)).collect()
        })
    }

    fn is_special(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Syscall | Mnemonic::Pushfq | Mnemonic::Popfq)
            || matches!(self.0.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
            || self.0.is_string_instruction()
    }
}

impl Decode for Instruction {
    const LONGEST: usize = 15;

    fn all(code: &[u8], address: u64) -> impl Iterator<Item = Self> {
        Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(Self)
    }

    fn may_stop_after(_: &[u8]) -> bool {
        true
    }

    fn is_valid(&self) -> bool {
        !self.0.is_invalid()
    }

    fn address(&self) -> u64 {
        self.0.ip()
    }

    fn end(&self) -> u64 {
        self.0.next_ip()
    }

    fn flow(&self) -> Flow {
        match self.0.flow_control() {
            FlowControl::Next if self.0.has_rep_prefix() || self.0.has_repne_prefix() => Flow::Repeat,
            FlowControl::Next => Flow::Next,
            FlowControl::Call if self.0.is_call_near() => Flow::Call,
            FlowControl::IndirectCall => Flow::IndirectCall,
            FlowControl::UnconditionalBranch => Flow::Jump(self.0.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::Branch(self.0.near_branch_target()),
            _ => Flow::Other,
        }
    }

    fn shape(&self) -> String {
        format!("{:?} {};", self.0.mnemonic(), self.0.len())
    }

    fn bears_trap(&self) -> bool {
        !self.is_special()
    }

    fn exits(&self) -> Option<Vec<u64>> {
        None
    }

    /// An exchange is atomic even without a prefix.
    fn is_atomic(&self) -> bool {
        self.0.has_lock_prefix() || self.0.mnemonic() == Mnemonic::Xchg
    }

    fn follows_pointer(&self) -> bool {
        self.0.op_kinds().any(|kind| kind == OpKind::Memory)
            && !matches!(self.0.memory_base(), Register::RSP | Register::RIP)
            && self.0.mnemonic() != Mnemonic::Lea
    }

    fn operands(&self, registers: &Registers) -> Vec<Operand> {
        match self.0.is_stack_instruction() {
            true => Vec::new(),
            false => self.all_operands(registers).into_iter().flatten().collect(),
        }
    }

    fn footprint(&self, registers: &Registers) -> Option<Vec<Operand>> {
        use Mnemonic::{Cpuid, Lsl, Rdpid, Rdpmc, Rdrand, Rdseed, Rdtsc, Rdtscp};
        let is_general = |it: &UsedRegister| it.register().is_gpr() || it.register().is_segment_register();
        let is_ordinary = !self.is_special()
            && !matches!(self.0.mnemonic(), Cpuid | Lsl | Rdpid | Rdpmc | Rdrand | Rdseed | Rdtsc | Rdtscp)
            && self.0.flow_control() != FlowControl::XbeginXabortXend
            && !self.0.is_save_restore_instruction()
            && FACTORY
                .with_borrow_mut(|factory| factory.info(&self.0).used_registers().iter().all(is_general));
        is_ordinary.then(|| self.all_operands(registers).into_iter().collect())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effect(code: &[u8]) -> Effect {
        Instruction::first(code, 0x1000).unwrap().operands(&Registers::default())[0].effect
    }

    #[test]
    fn only_an_update_that_is_not_atomic_can_be_divided() {
        let (add, locked_add, exchange) = ([0x83, 0x07, 1], [0xf0, 0x83, 0x07, 1], [0x87, 0x07]);
        assert_eq!(
            [&add[..], &locked_add, &exchange].map(effect),
            [Effect::Update, Effect::Write, Effect::Write]
        );
    }

    #[test]
    fn no_trap_goes_inside_an_instruction_or_on_a_system_call() {
        let (load, system_call) = ([0x48, 0x8b, 0x47, 0x08], [0x0f, 0x05]);
        let bears_trap = |code: &[u8]| Instruction::last_for_trap(code, 0).is_some();
        assert_eq!([&load[..], &load[..3], &system_call].map(bears_trap), [true, false, false]);
    }
}

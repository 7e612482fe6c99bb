//! What can be done with a thread in a ptrace stop, on any architecture.

use super::inspector::Process;
use super::ptrace::{Resume, SignalInfo};
use crate::arch::linux::{SystemCall, Tracing, Trap};
use crate::arch::{Decode, FrameRegisters, Instruction, Native, Registers};
use crate::control::{FOCUS_MARK, TRAP_MARK};

pub fn frame(registers: &Registers) -> FrameRegisters {
    registers.frame::<Native>()
}

pub fn argument(registers: &Registers, index: usize) -> u64 {
    registers.argument::<Native>(index)
}

pub fn system_call(tid: i32) -> Option<SystemCall> {
    Native::system_call(tid, &Native::registers(tid)?)
}

pub fn instruction_at(process: &Process, address: u64) -> Option<Instruction> {
    let mut code = [0; Instruction::LONGEST];
    let len = process.read(address, &mut code);
    Instruction::first(&code[..len], address)
}

/// Whether a breakpoint at this address leaves every exclusive sequence whole.
pub fn may_stop_at(process: &Process, address: u64) -> bool {
    let mut before = [0; Instruction::LONGEST];
    let len = process.read(address.wrapping_sub(before.len() as u64), &mut before);
    Instruction::may_stop_after(&before[..len])
}

/// Takes a thread through one instruction, after which it stops with `SIGTRAP`. That may replace its hardware
/// breakpoints.
#[derive(Clone)]
pub struct Passage {
    /// Empty for a single step.
    exits: Vec<u64>,
}

impl Passage {
    pub fn through(tid: i32, instruction: Option<Instruction>) -> Self {
        let exits = instruction.and_then(|it| it.exits()).unwrap_or_default();
        if !Native::PASSES_BREAKPOINTS {
            Native::set_breakpoints(tid, &exits);
        }
        Self { exits }
    }

    pub fn resumption(&self) -> Resume {
        if self.exits.is_empty() { Resume::Step } else { Resume::Run }
    }

    pub fn is_ended_by(&self, signal: &SignalInfo) -> bool {
        match signal.trap {
            Some(Trap::Step) => true,
            Some(Trap::Hardware) => self.exits.contains(&signal.address),
            _ => false,
        }
    }

    /// Must be called once it has ended, or has been given up.
    pub fn close(self, tid: i32) {
        if !self.exits.is_empty() {
            Native::set_breakpoints(tid, &[]);
        }
    }
}

/// A thread that has executed [`Tracing::TRAP`].
pub struct Trapped {
    tid: i32,
    pub registers: Registers,
}

impl Trapped {
    pub fn read(tid: i32, signal: &SignalInfo) -> Option<Self> {
        (signal.trap == Some(Trap::Instruction)).then_some(())?;
        Some(Self { tid, registers: Native::registers(tid)? })
    }

    /// If the trap has this mark of the shim's, this moves the thread past it and returns its arguments.
    fn take(&self, mark: u64) -> Option<[u64; 3]> {
        (self.registers.general[Native::MARK] == mark).then_some(())?;
        self.go_on_at(self.address() + Native::TRAP.len() as u64);
        Some([0, 1, 2].map(|index| argument(&self.registers, index)))
    }

    /// At a scheduling point of the shim's: the index of the site's record, and the lock that the call works on.
    pub fn take_call(&self) -> Option<(usize, u64)> {
        self.take(TRAP_MARK).map(|[site, object, _]| (site as usize, object))
    }

    /// If the shim is showing an intervention: its two amounts, and its descriptor.
    pub fn take_intervention(&self) -> Option<[u64; 3]> {
        self.take(FOCUS_MARK)
    }

    pub fn address(&self) -> u64 {
        self.registers.ip.wrapping_sub(Native::TRAP_ADVANCE)
    }

    /// Makes the thread go on with whatever instruction is put in the trap's place.
    pub fn rewind(&self) {
        self.go_on_at(self.address());
    }

    fn go_on_at(&self, ip: u64) {
        if ip != self.registers.ip {
            Native::set_ip(self.tid, ip);
        }
    }
}

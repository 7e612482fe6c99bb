//! What differs between architectures in how Linux and glibc treat a thread.
//!
//! A tracee can be killed at any moment, so failure is ordinary and is mostly ignored.

use super::conventions::{FrameRegisters, Registers};

/// Why a thread has got `SIGTRAP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    Step,
    /// A hardware breakpoint or watchpoint.
    Hardware,
    /// It has executed [`Tracing::TRAP`] or its like.
    Instruction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    /// Nothing until it has returned. An error is negative.
    pub result: Option<i64>,
}

/// Each function takes the ID of a thread that is in a ptrace stop.
pub trait Tracing {
    /// The instruction that stops a thread with `SIGTRAP`.
    const TRAP: &[u8];
    /// How far past that instruction the thread then stands.
    const TRAP_ADVANCE: u64;
    /// The register in which the shim marks its own traps.
    const MARK: usize;
    /// Whether compilers end a program with such an instruction, so that it is an ordinary crash.
    const ABORTS_WITH_TRAP: bool;
    /// Whether a thread that a hardware breakpoint or watchpoint has stopped gets past it by itself. A watchpoint
    /// then stops it after the access, and otherwise before.
    const PASSES_BREAKPOINTS: bool;

    const SYSTEM_CALL: &[u8];
    /// The registers of a system call's number, of its arguments and of its result.
    const CALL_NUMBER: usize;
    const CALL_ARGUMENTS: [usize; 6];
    const CALL_RESULT: usize;
    /// Whether a signal can still interrupt a call once the thread's registers have been borrowed and given back.
    /// If not, the call begins anew after the handler.
    const KEEPS_INTERRUPTED_CALL: bool;

    fn registers(tid: i32) -> Option<Registers>;

    /// It leaves the flags and the thread pointer as they are.
    fn set_registers(tid: i32, registers: &Registers);

    fn set_ip(tid: i32, ip: u64);

    /// For the code of a `SIGTRAP`, and the process that has sent it. Nothing if it is not the processor's doing.
    fn trap(code: i32, sender: i32) -> Option<Trap>;

    /// The one that the thread is entering, is in, or has just left.
    fn system_call(tid: i32, registers: &Registers) -> Option<SystemCall>;

    /// Makes the thread repeat a call that has failed with `EINTR`, unless a signal's handler is to run first.
    fn restart(tid: i32, registers: &Registers, call: &SystemCall);

    /// The same call in the form that every architecture has, such as `openat` for `open`.
    fn in_common_form(call: SystemCall) -> SystemCall {
        call
    }

    /// Replaces the thread's hardware breakpoints, of which it has at least four. They change no code, so other
    /// threads and forks never meet them.
    fn set_breakpoints(tid: i32, addresses: &[u64]);

    /// Makes the thread stop when it reads or writes one of up to two bytes.
    fn set_watchpoints(tid: i32, addresses: &[u64]);

    /// For a thread that has stopped after an access: the watched address, and whether it has written there.
    fn passed_watchpoint(_tid: i32) -> Option<(u64, bool)> {
        None
    }
}

pub trait Runtime {
    /// The ways to write the code that a signal's handler returns to.
    const TRAMPOLINES: &[&[u8]];
    /// A thread's descriptor, which `pthread_self` points to, lies at most this far below its thread pointer.
    const DESCRIPTOR_DEPTH: u64;
    /// Within this many bytes of a descriptor's start, some word holds its own address.
    const SELF_POINTER_SPAN: u64;

    /// The registers that the kernel has saved for a handler. `sp` is the stack pointer at the trampoline.
    fn interrupted_frame(sp: u64, read: impl FnMut(u64) -> Option<u64>) -> Option<FrameRegisters>;

    /// Where the offset of `errno` from the thread pointer is kept. `code` is that of `__errno_location`.
    fn errno_slot(code: &[u8], address: u64) -> Option<u64>;

    /// The processor's name, and the emulator that stands in for it.
    fn processor() -> (String, &'static str);

    /// Makes a system call. Unlike libc's wrappers, it does not write `errno`.
    ///
    /// # Safety
    /// The arguments must suit the call.
    #[allow(unsafe_code)]
    unsafe fn call(number: i64, arguments: [usize; 4]) -> i64;
}

//! Linux and glibc on x86-64.
#![allow(unsafe_code)]

use super::{Instruction, RAX, RDI, RDX, RSI, X86_64};
use crate::arch::conventions::{FrameRegisters, Registers};
use crate::arch::instruction::Decode;
use crate::arch::linux::{Runtime, SystemCall, Tracing, Trap};
use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;
use std::mem::offset_of;

/// The debug registers that say what has been hit, and what each of the first four stops at.
const DEBUG_STATUS: usize = 6;
const DEBUG_CONTROL: usize = 7;

fn by_dwarf_number(r: &mut user_regs_struct) -> [&mut u64; 16] {
    let user_regs_struct {
        rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, ..
    } = r;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15]
}

fn debug_register(number: usize) -> usize {
    offset_of!(libc::user, u_debugreg) + 8 * number
}

fn poke(tid: i32, offset: usize, value: u64) -> bool {
    ptrace::write_user(Pid::from_raw(tid), offset as _, value as _).is_ok()
}

/// Each of up to four is an address, and the bits that say which use of it stops the thread.
fn set_debug_registers(tid: i32, stops: impl Iterator<Item = (u64, u64)>) {
    let set = stops.take(4).enumerate().filter(|&(at, (address, _))| poke(tid, debug_register(at), address));
    let control = set.map(|(at, (_, uses))| 1 << (2 * at) | uses << (16 + 4 * at)).sum();
    poke(tid, debug_register(DEBUG_CONTROL), control);
}

impl Tracing for X86_64 {
    const TRAP: &[u8] = &[0xcc];
    const TRAP_ADVANCE: u64 = 1;
    const MARK: usize = RAX;
    const ABORTS_WITH_TRAP: bool = false;
    const PASSES_BREAKPOINTS: bool = true;

    const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];
    const CALL_NUMBER: usize = RAX;
    const CALL_ARGUMENTS: [usize; 6] = [RDI, RSI, RDX, 10, 8, 9];
    const CALL_RESULT: usize = RAX;
    const KEEPS_INTERRUPTED_CALL: bool = true;

    fn registers(tid: i32) -> Option<Registers> {
        /// The conditions and the direction.
        const FLAGS: u64 = 0xcd5;
        let (mut all, mut general) = (ptrace::getregs(Pid::from_raw(tid)).ok()?, [0; 32]);
        general[..16].copy_from_slice(&by_dwarf_number(&mut all).map(|register| *register));
        let entered = Some(all.orig_rax as i64).filter(|&number| number >= 0);
        Some(Registers {
            general,
            ip: all.rip,
            flags: all.eflags & FLAGS,
            thread_pointer: all.fs_base,
            entered,
        })
    }

    fn set_registers(tid: i32, registers: &Registers) {
        let Ok(mut all) = ptrace::getregs(Pid::from_raw(tid)) else { return };
        std::iter::zip(by_dwarf_number(&mut all), registers.general).for_each(|(to, value)| *to = value);
        (all.rip, all.orig_rax) = (registers.ip, registers.entered.unwrap_or(-1) as u64);
        _ = ptrace::setregs(Pid::from_raw(tid), all);
    }

    fn set_ip(tid: i32, ip: u64) {
        poke(tid, offset_of!(user_regs_struct, rip), ip);
    }

    fn trap(code: i32, _: i32) -> Option<Trap> {
        match code {
            // The second ends a step over a system call, and the third a step into a handler.
            libc::TRAP_TRACE | libc::TRAP_BRKPT | libc::TRAP_UNK => Some(Trap::Step),
            libc::TRAP_HWBKPT => Some(Trap::Hardware),
            libc::SI_KERNEL => Some(Trap::Instruction),
            _ => None,
        }
    }

    fn system_call(_: i32, registers: &Registers) -> Option<SystemCall> {
        Some(SystemCall {
            number: registers.entered?,
            arguments: Self::CALL_ARGUMENTS.map(|at| registers.general[at]),
            // The kernel puts this error there as the call begins.
            result: Some(registers.general[RAX] as i64).filter(|&it| it != -i64::from(libc::ENOSYS)),
        })
    }

    fn restart(tid: i32, _: &Registers, _: &SystemCall) {
        const ERESTARTNOHAND: i64 = 514;
        poke(tid, offset_of!(user_regs_struct, rax), -ERESTARTNOHAND as u64);
    }

    fn in_common_form(call: SystemCall) -> SystemCall {
        let ([a, b, c, ..], here) = (call.arguments, libc::AT_FDCWD as u64);
        let (number, [a, b, c, d]) = match call.number {
            libc::SYS_open => (libc::SYS_openat, [here, a, b, c]),
            libc::SYS_access => (libc::SYS_faccessat, [here, a, b, 0]),
            libc::SYS_stat | libc::SYS_lstat => (libc::SYS_newfstatat, [here, a, b, 0]),
            libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, b, 0]),
            libc::SYS_link => (libc::SYS_linkat, [here, a, here, b]),
            libc::SYS_symlink => (libc::SYS_symlinkat, [a, here, b, 0]),
            libc::SYS_pause => (libc::SYS_ppoll, [0; 4]),
            libc::SYS_poll if (c as i32) < 0 => (libc::SYS_ppoll, [a, b, 0, 0]),
            libc::SYS_epoll_wait => return SystemCall { number: libc::SYS_epoll_pwait, ..call },
            _ => return call,
        };
        SystemCall { number, arguments: [a, b, c, d, 0, 0], ..call }
    }

    fn set_breakpoints(tid: i32, addresses: &[u64]) {
        set_debug_registers(tid, addresses.iter().map(|&address| (address, 0)));
    }

    fn set_watchpoints(tid: i32, addresses: &[u64]) {
        const WRITE: u64 = 1;
        const READ_OR_WRITE: u64 = 3;
        set_debug_registers(tid, addresses.iter().flat_map(|&at| [(at, WRITE), (at, READ_OR_WRITE)]));
    }

    fn passed_watchpoint(tid: i32) -> Option<(u64, bool)> {
        let peek = |number| ptrace::read_user(Pid::from_raw(tid), debug_register(number) as _).ok();
        let first = Some(peek(DEBUG_STATUS)?.trailing_zeros() as usize).filter(|&number| number < 4)?;
        Some((peek(first)? as u64, first.is_multiple_of(2)))
    }
}

#[allow(unused_unsafe, reason = "older compilers ask for it")]
fn cpuid(leaf: u32) -> [u32; 4] {
    // SAFETY: every x86-64 processor has the instruction, and it takes any leaf.
    let result = unsafe { std::arch::x86_64::__cpuid(leaf) };
    [result.eax, result.ebx, result.ecx, result.edx]
}

fn text(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&Vec::from_iter(bytes)).trim().into()
}

/// A hypervisor that runs code on the real CPU is no emulation.
fn emulation(cpu: &str, hypervisor: &str) -> &'static str {
    if cpu.starts_with("VirtualApple") {
        "Rosetta"
    } else if hypervisor.starts_with("TCG") || cpu.starts_with("QEMU TCG") {
        "qemu"
    } else if hypervisor.starts_with("FEX") {
        "FEX"
    } else if cpu.starts_with("Box64") {
        "Box64"
    } else {
        "none"
    }
}

impl Runtime for X86_64 {
    /// `mov $15, %rax; syscall`, and the same with `eax`.
    const TRAMPOLINES: &[&[u8]] = &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
    const DESCRIPTOR_DEPTH: u64 = 0;
    const SELF_POINTER_SPAN: u64 = 8;

    /// A `ucontext_t` lies just above the handler's return address.
    fn interrupted_frame(sp: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Option<FrameRegisters> {
        const GREGS: u64 = offset_of!(libc::ucontext_t, uc_mcontext.gregs) as u64;
        let [ip, sp, bp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP]
            .map(|at| read(sp.checked_add(GREGS + 8 * at as u64)?));
        Some(FrameRegisters { ip: ip?, sp: sp?, bp: bp?, link: 0 })
    }

    fn errno_slot(code: &[u8], address: u64) -> Option<u64> {
        let load = Instruction::all(code, address).find(|it| it.0.is_ip_rel_memory_operand())?;
        Some(load.0.ip_rel_memory_address())
    }

    fn processor() -> (String, &'static str) {
        const HAS_HYPERVISOR: u32 = 1 << 31;
        let name = text([0x8000_0002, 0x8000_0003, 0x8000_0004].map(cpuid).as_flattened());
        let hypervisor = (cpuid(1)[2] & HAS_HYPERVISOR != 0).then(|| text(&cpuid(0x4000_0000)[1..]));
        let emulation = emulation(&name, &hypervisor.unwrap_or_default());
        (name, emulation)
    }

    unsafe fn call(number: i64, [a, b, c, d]: [usize; 4]) -> i64 {
        let result;
        // SAFETY: the caller vouches for the call, which changes only these registers.
        unsafe {
            std::arch::asm!(
                "syscall",
                inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
                lateout("rcx") _, lateout("r11") _,
                options(nostack),
            );
        }
        result
    }
}

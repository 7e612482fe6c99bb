//! Linux and glibc on 64-bit ARM.
#![allow(unsafe_code)]

use super::Aarch64;
use crate::arch::conventions::{FrameRegisters, Registers};
use crate::arch::linux::{Runtime, SystemCall, Tracing, Trap};
use procfs::FromRead;
use procfs::process::Syscall;

/// The kernel's numbers for sets of registers.
const GENERAL: usize = 1;
const THREAD_POINTER: usize = 0x401;
const BREAKPOINTS: usize = 0x402;
const WATCHPOINTS: usize = 0x403;
const CALL_NUMBER: usize = 0x404;

/// The general set holds `x0` to `x30` and the stack pointer, in DWARF's order, and then these two.
const IP: usize = 32;
const STATE: usize = 33;
type General = [u64; 34];

/// The bits of a breakpoint's control word that turn it on for the program.
const ENABLED: u64 = 0b101;

/// `T` must be an integer.
fn transfer<T: Copy>(request: libc::c_uint, tid: i32, set: usize, values: &mut [T]) -> Option<()> {
    let mut buffer = libc::iovec { iov_base: values.as_mut_ptr().cast(), iov_len: size_of_val(values) };
    // SAFETY: the kernel reads or writes no more than the slice, and any bytes are valid integers.
    (unsafe { libc::ptrace(request, tid, set, &raw mut buffer) } == 0).then_some(())
}

fn get<T: Copy + Default, const N: usize>(tid: i32, set: usize) -> Option<[T; N]> {
    let mut values = [T::default(); N];
    transfer(libc::PTRACE_GETREGSET, tid, set, &mut values).map(|()| values)
}

fn set<T: Copy>(tid: i32, set: usize, values: &mut [T]) {
    transfer(libc::PTRACE_SETREGSET, tid, set, values);
}

fn change(tid: i32, change: impl FnOnce(&mut General)) {
    if let Some(mut general) = get(tid, GENERAL) {
        change(&mut general);
        set(tid, GENERAL, &mut general);
    }
}

/// Fills `slots` with addresses and their control words, and turns off those that are left over.
fn set_debug_registers(tid: i32, kind: usize, slots: usize, stops: impl Iterator<Item = [u64; 2]>) {
    let stops = stops.chain(std::iter::repeat([0; 2])).take(slots);
    // The first word only reports what the hardware has.
    set(tid, kind, &mut Vec::from_iter([0].into_iter().chain(stops.flatten())));
}

fn is_system_call_at(tid: i32, address: u64) -> bool {
    let word = nix::sys::ptrace::read(nix::unistd::Pid::from_raw(tid), address as _);
    word.is_ok_and(|word| word.to_le_bytes().starts_with(Aarch64::SYSTEM_CALL))
}

/// The result has taken its place in `x0`. Only `/proc` shows the kernel's copy, and only while the thread counts
/// as being in a call.
fn first_argument(tid: i32, registers: &Registers, number: i64) -> Option<u64> {
    set(tid, CALL_NUMBER, &mut [number as i32]);
    let call = Syscall::from_file(format!("/proc/{tid}/syscall"));
    set(tid, CALL_NUMBER, &mut [registers.entered.unwrap_or(-1) as i32]);
    if let Syscall::Blocked { argument_registers: [first, ..], .. } = call.ok()? { Some(first) } else { None }
}

impl Tracing for Aarch64 {
    /// `brk #0`
    const TRAP: &[u8] = &0xd420_0000_u32.to_le_bytes();
    const TRAP_ADVANCE: u64 = 0;
    const MARK: usize = 9;
    const ABORTS_WITH_TRAP: bool = true;
    const PASSES_BREAKPOINTS: bool = false;

    /// `svc #0`
    const SYSTEM_CALL: &[u8] = &0xd400_0001_u32.to_le_bytes();
    const CALL_NUMBER: usize = 8;
    const CALL_ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    const CALL_RESULT: usize = 0;
    const KEEPS_INTERRUPTED_CALL: bool = false;

    fn registers(tid: i32) -> Option<Registers> {
        const CONDITIONS: u64 = 0xf000_0000;
        let (all, [thread_pointer], [number]): (General, _, [i32; 1]) =
            (get(tid, GENERAL)?, get(tid, THREAD_POINTER)?, get(tid, CALL_NUMBER)?);
        let entered = (number >= 0).then_some(number.into());
        let general = *all.first_chunk()?;
        Some(Registers { general, ip: all[IP], flags: all[STATE] & CONDITIONS, thread_pointer, entered })
    }

    fn set_registers(tid: i32, registers: &Registers) {
        change(tid, |all| {
            all[..IP].copy_from_slice(&registers.general);
            all[IP] = registers.ip;
        });
        set(tid, CALL_NUMBER, &mut [registers.entered.unwrap_or(-1) as i32]);
    }

    fn set_ip(tid: i32, ip: u64) {
        change(tid, |all| all[IP] = ip);
    }

    fn trap(code: i32, sender: i32) -> Option<Trap> {
        match (code, sender) {
            // The second ends a step into a handler, and the third a step over a system call.
            (libc::TRAP_TRACE | libc::TRAP_UNK, _) | (libc::SI_USER, 0) => Some(Trap::Step),
            (libc::TRAP_HWBKPT, _) => Some(Trap::Hardware),
            (libc::TRAP_BRKPT, _) => Some(Trap::Instruction),
            _ => None,
        }
    }

    /// At a stop for a signal the kernel has already forgotten the call, and has moved the thread back onto its
    /// instruction if it means to restart it.
    fn system_call(tid: i32, registers: &Registers) -> Option<SystemCall> {
        /// At a stop for a call, `x7` tells its entry from its exit.
        const DIRECTION: usize = 7;
        let has_returned = match registers.entered {
            Some(_) => registers.general[DIRECTION] != 0,
            None if is_system_call_at(tid, registers.ip) => false,
            None => is_system_call_at(tid, registers.ip.wrapping_sub(4)).then_some(true)?,
        };
        let number = registers.entered.unwrap_or(registers.general[Self::CALL_NUMBER] as i64);
        let mut arguments = *registers.general.first_chunk::<6>()?;
        let result = has_returned.then_some(arguments[0] as i64);
        if has_returned {
            arguments[0] = first_argument(tid, registers, number)?;
        }
        Some(SystemCall { number, arguments, result })
    }

    fn restart(tid: i32, registers: &Registers, call: &SystemCall) {
        change(tid, |all| (all[0], all[IP]) = (call.arguments[0], registers.ip - 4));
    }

    fn set_breakpoints(tid: i32, addresses: &[u64]) {
        const FOUR_BYTES: u64 = 0b1111 << 5;
        let stops = addresses.iter().map(|&address| [address, FOUR_BYTES | ENABLED]);
        set_debug_registers(tid, BREAKPOINTS, 4, stops);
    }

    fn set_watchpoints(tid: i32, addresses: &[u64]) {
        const ONE_BYTE: u64 = 1 << 5;
        const LOAD_OR_STORE: u64 = 3 << 3;
        let stops = addresses.iter().map(|&address| [address, ONE_BYTE | LOAD_OR_STORE | ENABLED]);
        set_debug_registers(tid, WATCHPOINTS, 2, stops);
    }
}

impl Runtime for Aarch64 {
    /// `mov x8, #139; svc #0`
    const TRAMPOLINES: &[&[u8]] = &[&0xd400_0001_d280_1168_u64.to_le_bytes()];
    /// It ends at the thread pointer, and its size has grown from one glibc to the next.
    const DESCRIPTOR_DEPTH: u64 = 4096;
    /// That word heads the thread's list of robust mutexes, which is empty but for moments.
    const SELF_POINTER_SPAN: u64 = 256;

    /// The kernel's frame holds a `siginfo_t`, and then a `ucontext_t`.
    fn interrupted_frame(sp: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Option<FrameRegisters> {
        const SAVED: usize =
            size_of::<libc::siginfo_t>() + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.regs);
        let [bp, link, sp, ip] = [29, 30, 31, IP].map(|at| read(sp.checked_add((SAVED + 8 * at) as u64)?));
        Some(FrameRegisters { ip: ip?, sp: sp?, bp: bp?, link: link? })
    }

    /// An `adrp` gives its page, and an `ldr` the offset within that.
    fn errno_slot(code: &[u8], address: u64) -> Option<u64> {
        let mut words = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).zip(0..);
        let (adrp, index) = words.find(|(word, _)| word & 0x9f00_0000 == 0x9000_0000)?;
        let (ldr, _) = words.find(|(word, _)| word & 0xffc0_0000 == 0xf940_0000)?;
        let pages = i64::from((adrp << 8) as i32 >> 13) << 2 | i64::from(adrp >> 29 & 3);
        let page = (address.wrapping_add(4 * index) & !0xfff).wrapping_add_signed(pages << 12);
        Some(page + 8 * u64::from(ldr >> 10 & 0xfff))
    }

    /// An emulator can pass for any model, unless it names no maker.
    fn processor() -> (String, &'static str) {
        // SAFETY: it takes any number.
        if unsafe { libc::getauxval(libc::AT_HWCAP) } & libc::HWCAP_CPUID == 0 {
            return (String::new(), "unknown");
        }
        let id: u64;
        // SAFETY: that bit says that the kernel answers this.
        unsafe { std::arch::asm!("mrs {}, midr_el1", out(reg) id, options(nomem, nostack)) };
        let (implementer, part) = (id >> 24 & 0xff, id >> 4 & 0xfff);
        let name = format!("implementer {implementer:#04x}, part {part:#05x}");
        (name, if implementer == 0 { "qemu" } else { "unknown" })
    }

    unsafe fn call(number: i64, [a, b, c, d]: [usize; 4]) -> i64 {
        let result;
        // SAFETY: the caller vouches for the call, which changes only `x0`.
        unsafe {
            std::arch::asm!(
                "svc #0",
                in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
                options(nostack),
            );
        }
        result
    }
}

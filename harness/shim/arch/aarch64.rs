//! 64-bit ARM.

use core::arch::asm;
use core::ffi::CStr;

/// The symbol versions of `dlsym`, and of today's condition variables.
pub const FIRST_GLIBC: &CStr = c"GLIBC_2.17";
pub const CONDITIONS_GLIBC: &CStr = FIRST_GLIBC;
/// Which words of `struct stat` begin with the mode and with the device.
pub const STAT_MODE: usize = 2;
pub const STAT_DEVICE: usize = 4;

#[allow(dead_code, reason = "the shim and the witness each make some of them")]
pub mod calls {
    pub const FCNTL: usize = 25;
    pub const IOCTL: usize = 29;
    pub const FSTATFS: usize = 44;
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const READ: usize = 63;
    pub const WRITE: usize = 64;
    pub const FSTAT: usize = 80;
    pub const EXIT_GROUP: usize = 94;
    pub const FUTEX: usize = 98;
    pub const NANOSLEEP: usize = 101;
    pub const SCHED_YIELD: usize = 124;
    pub const TGKILL: usize = 131;
    pub const RT_SIGACTION: usize = 134;
    pub const RT_SIGPROCMASK: usize = 135;
    pub const SETPGID: usize = 154;
    pub const GETTIMEOFDAY: usize = 169;
    pub const GETPID: usize = 172;
    pub const GETPPID: usize = 173;
    pub const GETTID: usize = 178;
    pub const GETSOCKOPT: usize = 209;
    pub const MUNMAP: usize = 215;
    pub const MMAP: usize = 222;
    pub const MINCORE: usize = 232;
    pub const MADVISE: usize = 233;
    pub const WAIT4: usize = 260;
    pub const PROCESS_VM_READV: usize = 270;
    pub const GETRANDOM: usize = 278;
}

/// # Safety
/// The call must be sound with these arguments.
#[inline]
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the rest.
    unsafe {
        asm!("svc #0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

#[inline]
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: any program may read this register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}

/// Stops the thread for the supervisor, which reads the arguments and moves it past the trap.
///
/// # Safety
/// The process must be traced.
#[inline]
pub unsafe fn trap(mark: u64, [a, b, c]: [usize; 3]) {
    // SAFETY: the caller vouches for it. The mark is cleared, or it could still be there at some other trap.
    unsafe { asm!("brk #0", "mov x9, xzr", inout("x9") mark => _, in("x0") a, in("x1") b, in("x2") c) };
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    header: [u64; 22],
    fault_address: u64,
    x0_to_x28: [u64; 29],
    x29: u64,
    x30: u64,
    sp: u64,
    pc: u64,
}

impl SignalContext {
    /// The instruction, stack and frame pointers, and the link register.
    #[allow(dead_code, reason = "only the witness handles signals")]
    pub fn frame(&self) -> [u64; 4] {
        [self.pc, self.sp, self.x29, self.x30]
    }
}

#[macro_export]
macro_rules! export {
    ($name:ident => $function:path) => {
        $crate::stub!($name => $function, "mov x4, x30", "b {}");
    };
}

#[macro_export]
macro_rules! export_with_frame {
    ($name:ident => $function:path) => {
        $crate::stub!($name => $function, "mov x3, x30", "mov x4, sp", "mov x5, x29", "b {}");
    };
}

#[macro_export]
macro_rules! divert {
    ($name:ident => $choose:path) => {
        $crate::stub!(
            $name => $choose,
            "stp x29, x30, [sp, -80]!",
            ".cfi_adjust_cfa_offset 80", ".cfi_offset x29, -80", ".cfi_offset x30, -72",
            "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]", "stp x4, x5, [sp, 48]", "stp x6, x7, [sp, 64]",
            "mov x2, x30", "bl {}", "mov x16, x0",
            "ldp x0, x1, [sp, 16]", "ldp x2, x3, [sp, 32]", "ldp x4, x5, [sp, 48]", "ldp x6, x7, [sp, 64]",
            "ldp x29, x30, [sp], 80",
            ".cfi_adjust_cfa_offset -80", ".cfi_restore x29", ".cfi_restore x30",
            "br x16"
        );
    };
}

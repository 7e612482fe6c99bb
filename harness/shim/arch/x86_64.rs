//! x86-64.

use core::arch::asm;
use core::ffi::CStr;

/// The symbol versions of `dlsym`, and of today's condition variables.
pub const FIRST_GLIBC: &CStr = c"GLIBC_2.2.5";
pub const CONDITIONS_GLIBC: &CStr = c"GLIBC_2.3.2";
/// Which words of `struct stat` begin with the mode and with the device.
pub const STAT_MODE: usize = 3;
pub const STAT_DEVICE: usize = 5;

#[allow(dead_code, reason = "the shim and the witness each make some of them")]
pub mod calls {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const FSTAT: usize = 5;
    pub const MMAP: usize = 9;
    pub const MUNMAP: usize = 11;
    pub const RT_SIGACTION: usize = 13;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const IOCTL: usize = 16;
    pub const SCHED_YIELD: usize = 24;
    pub const MINCORE: usize = 27;
    pub const MADVISE: usize = 28;
    pub const NANOSLEEP: usize = 35;
    pub const GETPID: usize = 39;
    pub const GETSOCKOPT: usize = 55;
    pub const WAIT4: usize = 61;
    pub const FCNTL: usize = 72;
    pub const GETTIMEOFDAY: usize = 96;
    pub const SETPGID: usize = 109;
    pub const GETPPID: usize = 110;
    pub const FSTATFS: usize = 138;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const EXIT_GROUP: usize = 231;
    pub const TGKILL: usize = 234;
    pub const OPENAT: usize = 257;
    pub const PROCESS_VM_READV: usize = 310;
    pub const GETRANDOM: usize = 318;
}

/// # Safety
/// The call must be sound with these arguments.
#[inline]
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the rest.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

#[inline]
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps it at `fs:0`.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// Stops the thread for the supervisor, which reads the arguments and resumes it as it was.
///
/// # Safety
/// The process must be traced.
#[inline]
pub unsafe fn trap(mark: u64, [a, b, c]: [usize; 3]) {
    // SAFETY: the caller vouches for it.
    unsafe { asm!("int3", in("rax") mark, in("rdi") a, in("rsi") b, in("rdx") c) };
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    header: [u64; 5],
    r8_to_rsi: [u64; 10],
    rbp: u64,
    rbx_to_rcx: [u64; 4],
    rsp: u64,
    rip: u64,
}

impl SignalContext {
    /// The instruction, stack and frame pointers, and the link register.
    #[allow(dead_code, reason = "only the witness handles signals")]
    pub fn frame(&self) -> [u64; 4] {
        [self.rip, self.rsp, self.rbp, 0]
    }
}

#[macro_export]
macro_rules! export {
    ($name:ident => $function:path) => {
        $crate::stub!($name => $function, "mov r8, [rsp]", "jmp {}");
    };
}

#[macro_export]
macro_rules! export_with_frame {
    ($name:ident => $function:path) => {
        $crate::stub!($name => $function, "mov rcx, [rsp]", "lea r8, [rsp + 8]", "mov r9, rbp", "jmp {}");
    };
}

#[macro_export]
macro_rules! divert {
    ($name:ident => $choose:path) => {
        $crate::stub!(
            $name => $choose,
            "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
            ".cfi_adjust_cfa_offset 56",
            "mov rdx, [rsp + 56]", "call {}", "mov r11, rax",
            "pop rax", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
            ".cfi_adjust_cfa_offset -56",
            "jmp r11"
        );
    };
}

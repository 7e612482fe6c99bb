//! x86-64.

mod instruction;
#[cfg(target_os = "linux")]
mod linux;
mod processor;

pub use instruction::Instruction;

use super::conventions::{Conventions, FrameRegisters, Unwinding};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder};
use object::elf::{self, RelocationType};
use std::ops::Deref;

pub struct X86_64;

/// DWARF's numbers of registers. From `r8` on they are those of the names.
const RAX: usize = 0;
const RDX: usize = 1;
const RCX: usize = 2;
const RBX: usize = 3;
const RSI: usize = 4;
const RDI: usize = 5;
const RBP: usize = 6;
const RSP: usize = 7;

impl Conventions for X86_64 {
    const NAME: &str = "x86-64";
    const MACHINE: object::Architecture = object::Architecture::X86_64;
    const LOADER: &str = "ld-linux-x86-64.so.2";
    const LIBRARY_FOLDERS: [&str; 4] =
        ["/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
    const STATIC_TLS: RelocationType = elf::R_X86_64_TPOFF64;
    const COPY: RelocationType = elf::R_X86_64_COPY;

    const STACK_POINTER: usize = RSP;
    const FRAME_POINTER: usize = RBP;
    const LINK: Option<usize> = None;
    const ARGUMENTS: [usize; 3] = [RDI, RSI, RDX];

    fn atomic_helper(_: &str) -> Option<usize> {
        None
    }
}

impl Unwinding for X86_64 {
    type Unwinder<B: Deref<Target = [u8]>> = UnwinderX86_64<B>;
    type Rules = CacheX86_64;

    fn caller_by_rules<B: Deref<Target = [u8]>>(
        unwinder: &Self::Unwinder<B>,
        rules: &mut Self::Rules,
        address: FrameAddress,
        frame: FrameRegisters,
        read: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<FrameRegisters> {
        let mut state = UnwindRegsX86_64::new(frame.ip, frame.sp, frame.bp);
        let ip = unwinder.unwind_frame(address, &mut state, rules, read).ok()??;
        Some(FrameRegisters { ip, sp: state.sp(), bp: state.bp(), link: 0 })
    }

    fn caller_of_leaf(
        frame: FrameRegisters,
        read: impl FnOnce(u64) -> Option<u64>,
    ) -> Option<FrameRegisters> {
        Some(FrameRegisters { ip: read(frame.sp)?, sp: frame.sp + 8, ..frame })
    }
}

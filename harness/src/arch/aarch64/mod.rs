//! 64-bit ARM.

mod instruction;
#[cfg(target_os = "linux")]
mod linux;
mod processor;

pub use instruction::Instruction;

use super::conventions::{Conventions, FrameRegisters, Unwinding};
use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::{FrameAddress, Unwinder};
use object::elf::{self, RelocationType};
use std::ops::Deref;

pub struct Aarch64;

/// Pointer authentication signs a return address in the bits above these.
const ADDRESS_BITS: PtrAuthMask = PtrAuthMask(u64::MAX >> 16);

impl Conventions for Aarch64 {
    const NAME: &str = "aarch64";
    const MACHINE: object::Architecture = object::Architecture::Aarch64;
    const LOADER: &str = "ld-linux-aarch64.so.1";
    const LIBRARY_FOLDERS: [&str; 4] =
        ["/usr/lib/aarch64-linux-gnu", "/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"];
    const STATIC_TLS: RelocationType = elf::R_AARCH64_TLS_TPREL;
    const COPY: RelocationType = elf::R_AARCH64_COPY;

    const STACK_POINTER: usize = 31;
    const FRAME_POINTER: usize = 29;
    const LINK: Option<usize> = Some(30);
    const ARGUMENTS: [usize; 3] = [0, 1, 2];

    /// They use LSE's instructions where the processor has them. The pointer comes after the values.
    fn atomic_helper(function: &str) -> Option<usize> {
        let operation = function.strip_prefix("__aarch64_")?;
        let starts = |prefix: &str| operation.starts_with(prefix);
        if starts("cas") { Some(2) } else { (starts("swp") || starts("ld")).then_some(1) }
    }
}

impl Unwinding for Aarch64 {
    type Unwinder<B: Deref<Target = [u8]>> = UnwinderAarch64<B>;
    type Rules = CacheAarch64;

    fn caller_by_rules<B: Deref<Target = [u8]>>(
        unwinder: &Self::Unwinder<B>,
        rules: &mut Self::Rules,
        address: FrameAddress,
        frame: FrameRegisters,
        read: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<FrameRegisters> {
        let mut state =
            UnwindRegsAarch64::new_with_ptr_auth_mask(ADDRESS_BITS, frame.link, frame.sp, frame.bp);
        let ip = unwinder.unwind_frame(address, &mut state, rules, read).ok()??;
        Some(FrameRegisters { ip, sp: state.sp(), bp: state.fp(), link: ip })
    }

    fn caller_of_leaf(frame: FrameRegisters, _: impl FnOnce(u64) -> Option<u64>) -> Option<FrameRegisters> {
        Some(FrameRegisters { ip: ADDRESS_BITS.strip_ptr_auth(frame.link), ..frame })
    }
}

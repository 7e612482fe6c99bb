//! How programs for an architecture use its registers and its stack, and how their files say so.

use framehop::{FrameAddress, Unwinder};
use object::elf::RelocationType;
use std::ops::Deref;

pub trait Conventions {
    /// As people write it.
    const NAME: &str;
    const MACHINE: object::Architecture;
    /// The file name of glibc's dynamic loader, and the folders in which distributions keep libraries.
    const LOADER: &str;
    const LIBRARY_FOLDERS: [&str; 4];
    /// The relocations for a thread-local variable at a fixed offset, and for a variable that a program copies.
    const STATIC_TLS: RelocationType;
    const COPY: RelocationType;

    /// These are DWARF's numbers of registers.
    const STACK_POINTER: usize;
    const FRAME_POINTER: usize;
    /// Where a call leaves its return address, unless that is on the stack.
    const LINK: Option<usize>;
    const ARGUMENTS: [usize; 3];

    /// Which argument points to the memory, if this is a function that compilers call for an atomic operation.
    fn atomic_helper(function: &str) -> Option<usize>;
}

/// The registers of a stopped thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// By DWARF's numbers.
    pub general: [u64; 32],
    pub ip: u64,
    /// Those that the program itself can test or set.
    pub flags: u64,
    pub thread_pointer: u64,
    /// The number of the system call that the kernel takes the thread to be in.
    pub entered: Option<i64>,
}

/// The registers that unwinding works on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameRegisters {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    /// It matters only in an innermost frame, and only where there is a [`Conventions::LINK`].
    pub link: u64,
}

impl Registers {
    pub fn argument<C: Conventions>(&self, index: usize) -> u64 {
        self.general[C::ARGUMENTS[index]]
    }

    pub fn frame<C: Conventions>(&self) -> FrameRegisters {
        FrameRegisters {
            ip: self.ip,
            sp: self.general[C::STACK_POINTER],
            bp: self.general[C::FRAME_POINTER],
            link: C::LINK.map_or(0, |link| self.general[link]),
        }
    }
}

/// Steps from a frame to its caller's.
pub trait Unwinding {
    type Unwinder<B: Deref<Target = [u8]>>: Unwinder<Module = framehop::Module<B>, Cache = Self::Rules>
        + Default;
    /// A cache of parsed call frame information.
    type Rules: Default;

    /// `address` is that of `frame` in the unwinder's module.
    fn caller_by_rules<B: Deref<Target = [u8]>>(
        unwinder: &Self::Unwinder<B>,
        rules: &mut Self::Rules,
        address: FrameAddress,
        frame: FrameRegisters,
        read: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<FrameRegisters>;

    /// For a function that has only just been called, or that makes no frame.
    fn caller_of_leaf(frame: FrameRegisters, read: impl FnOnce(u64) -> Option<u64>)
    -> Option<FrameRegisters>;
}

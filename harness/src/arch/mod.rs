//! All that depends on the processor: registers, instructions, stack frames and CPU models.
//!
//! Each architecture has a folder, which implements the traits here. [`Native`] is the one that is compiled for.

mod conventions;
mod instruction;
#[cfg(target_os = "linux")]
pub mod linux;
mod processor;

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

/// Decoding needs no such processor, so its tests run everywhere.
#[cfg(all(test, not(target_arch = "aarch64")))]
#[path = "aarch64/instruction.rs"]
mod aarch64_instruction;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{Aarch64 as Native, Instruction};
pub use conventions::{Conventions, FrameRegisters, Registers, Unwinding};
pub use instruction::{Decode, Effect, Flow, Operand};
pub use processor::{Processor, Refusal};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{Instruction, X86_64 as Native};

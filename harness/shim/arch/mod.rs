//! What the shim knows of the processor. Each architecture's file has the same items.
//!
//! Its three macros define the exported stubs, which tell a wrapper where it was called from:
//!
//! - `export!(name => function)` adds the return address as a fifth argument.
//! - `export_with_frame!(name => function)` adds it as a fourth, and then the caller's stack and frame pointers.
//! - `divert!(name => choose)` calls `choose` with two arguments and the return address, and then jumps to the
//!   function that it returns, with all arguments as they were. That function sees the target as its caller.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub use native::*;

#[macro_export]
macro_rules! stub {
    ($name:ident => $function:path, $($line:literal),*) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", $($line,)* ".cfi_endproc", sym $function)
        }
    };
}

//! All that depends on the operating system.
//!
//! Each system has a folder, which implements [`System`]. [`Native`] is the one that is compiled for. Linux's also
//! holds the tracing back end.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;

#[cfg(target_os = "linux")]
pub use linux::Linux as Native;
#[cfg(target_os = "macos")]
pub use macos::Macos as Native;

use super::channel::JobSetup;
use super::role::{Role, VARIABLE};
use super::supervisor::{self, BackEnd};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub trait System {
    type Stream: InputStream;

    /// A path that runs this very program, even if its file has been replaced since.
    fn own_executable() -> io::Result<PathBuf>;

    /// Makes this process a supervisor, with the best back end that is allowed here.
    fn back_end(setup: JobSetup) -> io::Result<Box<dyn BackEnd>>;

    fn machine() -> Machine;

    /// Reads the bytes as each format that only this system parses. None may panic.
    #[cfg(any(fuzzing, test))]
    fn fuzz(_data: &[u8]) {}

    #[cfg(any(fuzzing, test))]
    fn fuzz_text(_text: &str) {}
}

/// What is not known is empty.
#[derive(Default)]
pub struct Machine {
    /// Such as "Debian GNU/Linux 12 (bookworm)".
    pub system: String,
    /// Such as "2.36".
    pub glibc: String,
    pub cpu: String,
    pub emulation: &'static str,
}

/// A pipe or a socket that is this program's standard input.
pub trait InputStream: Sized {
    fn new(file: File) -> io::Result<Self>;

    /// Waits a little, and makes `bytes` all that has come so far. Returns whether that is all there will be.
    /// Where it can, it leaves them for the next reader too.
    fn gather(&mut self, bytes: &mut Vec<u8>, patience: Duration) -> io::Result<bool>;

    /// Whether it is known to be the output of a command that was started together with this one.
    fn is_in_pipeline(&self) -> bool;
}

/// A system's constructor, which turns this program into a helper process before its `main` runs, if the
/// environment names a [`Role`]. So a test binary that links the library needs no `stressrun` on its path, and no
/// call at its start.
extern "C" fn take_over() {
    let Some(name) = std::env::var_os(VARIABLE) else { return };
    // SAFETY: before `main` there is no other thread.
    unsafe { std::env::remove_var(VARIABLE) };
    if name == Role::Supervisor.name() {
        std::process::exit(supervisor::main(Native::back_end));
    } else if name == Role::Loader.name() {
        std::process::exit(super::loader::main());
    }
}

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static CONSTRUCTOR: extern "C" fn() = take_over;

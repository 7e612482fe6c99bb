//! What can be done to a target on this machine. It only ever shrinks, as obstacles come to light.

use crate::target::Obstacle;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct Capabilities {
    /// The shim can be preloaded.
    pub preload: bool,
    pub trace: bool,
    /// The back end is the portable one. It forks Python even with no shim, and cannot keep a trial to one CPU.
    pub is_portable: bool,
    /// A script bears being run step by step.
    pub step: bool,
    /// It bears the trace function that pauses before its lines.
    pub pause_lines: bool,
    /// The kernel's address randomization can be turned off.
    pub fix_layout: bool,
    /// False where the target frees past the shim, so that no allocator may be put in front of its own.
    pub replace_allocator: bool,
    /// False where Python, behind whatever command, has refused `PYTHONMALLOC=malloc`.
    pub python_malloc: bool,
    /// False where it has failed its own checks under `PYTHONMALLOC=debug`.
    pub python_debug: bool,
    /// The libraries that can be preloaded on this machine.
    pub allocators: Vec<Allocator>,
    /// The minor version of its glibc, or zero where there is none.
    pub glibc: u32,
}

impl Default for Capabilities {
    fn default() -> Self {
        let (preload, trace, step, fix_layout, replace_allocator) = (true, true, true, true, true);
        Self {
            preload,
            trace,
            step,
            fix_layout,
            replace_allocator,
            is_portable: false,
            pause_lines: true,
            python_malloc: true,
            python_debug: true,
            allocators: Vec::new(),
            glibc: 28,
        }
    }
}

impl Capabilities {
    pub fn respect(&mut self, obstacle: Obstacle) {
        self.preload = false;
        self.trace &= obstacle.allows_tracing();
    }

    /// Before 2.30 glibc counts a thread's cached blocks in a `char`, and aborts when that overflows.
    pub fn deepest_tcache(&self) -> u32 {
        if self.glibc < 30 { i8::MAX as u32 } else { u16::MAX.into() }
    }
}

/// A library that is preloaded in place of glibc's allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Allocator {
    /// glibc's own, with `MALLOC_CHECK_`.
    Checking,
    Jemalloc,
    Tcmalloc,
}

impl Allocator {
    pub const ALL: [Self; 3] = [Self::Checking, Self::Jemalloc, Self::Tcmalloc];

    pub fn library(self) -> &'static str {
        match self {
            Self::Checking => "libc_malloc_debug.so.0",
            Self::Jemalloc => "libjemalloc.so.2",
            Self::Tcmalloc => "libtcmalloc_minimal.so.4",
        }
    }
}

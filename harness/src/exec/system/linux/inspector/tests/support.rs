//! Compiles small C programs, and runs them to the point where they crash.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use crate::arch::linux::Tracing;
use crate::arch::{FrameRegisters, Native};
use crate::exec::inspect::Frame;
use crate::exec::system::linux::inspector::Process;

pub const CRASHES: &str = include_str!("crashes.c");

/// A compiled file named `program`, in a folder of its own.
pub struct Built {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Built {
    pub fn new(source: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("program.c"), source).unwrap();
        let output = Command::new("cc")
            .args(["-O1", "-w", "-fomit-frame-pointer", "program.c", "-o", "program"])
            .args(flags)
            .current_dir(&folder)
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{errors}");
        Self { path: folder.path().canonicalize().unwrap().join("program"), _folder: folder }
    }

    pub fn name(&self) -> &str {
        self.path.to_str().unwrap()
    }

    pub fn symbol(&self, name: &str) -> std::ops::Range<u64> {
        let bytes = fs::read(&self.path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let symbol = file.symbol_by_name(name).unwrap();
        symbol.address()..symbol.address() + symbol.size()
    }
}

/// A child that is killed and reaped when the test ends.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A traced child, stopped at a fatal signal.
pub struct Crashed {
    pub process: Process,
    pub registers: FrameRegisters,
    _child: Running,
}

impl Crashed {
    /// SIGILL and SIGUSR1 are passed on to the program's handlers.
    pub fn new(program: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(program);
        // SAFETY: the closure makes one system call and does not allocate.
        unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) };
        let child = Running(command.args(arguments).spawn().unwrap());
        let pid = Pid::from_raw(child.0.id() as i32);
        loop {
            let signal = match waitpid(pid, None).unwrap() {
                WaitStatus::Stopped(_, Signal::SIGSEGV | Signal::SIGABRT) => break,
                WaitStatus::Stopped(_, Signal::SIGTRAP) => None,
                WaitStatus::Stopped(_, signal) => Some(signal),
                other => panic!("the program did not crash: {other:?}"),
            };
            ptrace::cont(pid, signal).unwrap();
        }
        Self {
            process: Process::open(pid.as_raw()).unwrap(),
            registers: Native::registers(pid.as_raw()).unwrap().frame::<Native>(),
            _child: child,
        }
    }
}

/// The named functions of one module, innermost first.
pub fn functions<'a>(frames: &'a [Frame], module: &str) -> Vec<&'a str> {
    let own = frames.iter().filter(|frame| frame.module == module);
    own.filter_map(|frame| frame.function.as_deref()).collect()
}

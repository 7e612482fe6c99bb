//! Starts a target, and holds it before `exec` so that the tracer can attach.
//!
//! The child shares the supervisor's memory until then, as after `vfork`, since copying it would
//! cost more than a small target's whole run. So the child makes only raw system calls.

use crate::arch::Native;
use crate::arch::linux::Runtime;
use crate::exec::recipe::Recipe;
use crate::plan::layout::Layout;
use nix::sched::CpuSet;
use nix::sys::resource::{Resource, getrlimit};
use std::ffi::{CString, OsString, c_char, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The kernel leaves at least this much room for the stack, and puts mappings below that room. So a stack
/// limit moves the mappings only by what it has above this.
const LEAST_STACK_GAP: u64 = 128 << 20;
/// The stack of the child until `exec`. It runs one function that calls only the kernel, so little is
/// needed.
const CHILD_STACK: usize = 32 << 10;
const SHARING: i32 = libc::CLONE_VM | libc::SIGCHLD;

pub struct Options {
    /// The descriptors that become the target's standard output and standard error.
    pub outputs: [RawFd; 2],
    /// Without one, standard input is empty.
    pub input: Option<RawFd>,
    pub layout: Option<Layout>,
    pub cpus: Option<CpuSet>,
    /// Whether the tracer will stop it at `exec`.
    pub traced: bool,
    /// Whether a debugger that is not its parent must be allowed to attach.
    pub debugged: bool,
    /// Whether it runs under qemu.
    pub emulated: bool,
    /// Whether to put a stand-in parent between the supervisor and a target that kills its parent.
    pub stand_in: bool,
}

/// What the child reads until it has called `exec`.
struct Shared {
    released: AtomicI32,
    /// The stand-in's child, once it has one, and the top of that child's stack.
    grandchild: (AtomicI32, *mut c_void),
    error: AtomicI32,
    program: CString,
    words: Strings,
    variables: Strings,
    stack_limit: Option<libc::rlimit>,
    options: Options,
}

struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(strings: impl IntoIterator<Item = OsString>) -> io::Result<Self> {
        let owned = strings.into_iter().map(|string| CString::new(string.into_vec()));
        let owned = owned.collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { pointers, _owned: owned })
    }
}

/// A process that is to become the target. This value owns memory that the process uses, so it must be kept
/// until the process has called `exec` or has ended.
pub struct Child {
    pub pid: i32,
    shared: Box<Shared>,
    _stack: Box<[MaybeUninit<u128>]>,
}

impl Child {
    /// Creates the process, which then waits for [`Self::release`] before it calls `exec`.
    pub fn spawn(recipe: Recipe, options: Options) -> io::Result<Self> {
        let variables = recipe.environment.into_iter().map(|(mut name, value)| {
            name.extend(["=".as_ref(), value.as_os_str()]);
            name
        });
        let base = options.layout.map_or(0, |layout| u64::from(layout.base) * crate::control::SMALL_PAGE);
        let stack_limit =
            (base != 0 && options.traced).then(|| getrlimit(Resource::RLIMIT_STACK)).transpose()?;
        let mut stack = Box::<[u128]>::new_uninit_slice(2 * CHILD_STACK / size_of::<u128>());
        let top: *mut c_void = stack.as_mut_ptr_range().end.cast();
        let shared = Box::new(Shared {
            released: AtomicI32::new(0),
            grandchild: (AtomicI32::new(0), top.wrapping_byte_sub(CHILD_STACK)),
            error: AtomicI32::new(0),
            program: CString::new(recipe.program.into_vec())?,
            words: Strings::new(recipe.words)?,
            variables: Strings::new(variables)?,
            stack_limit: stack_limit
                .map(|(_, hard)| libc::rlimit { rlim_cur: hard.min(LEAST_STACK_GAP + base), rlim_max: hard }),
            options,
        });
        let begin = if shared.options.stand_in { stand_in } else { become_target };
        // SAFETY: the children use only their own stacks and `shared`, which all outlive that use.
        let mut pid = unsafe { libc::clone(begin, top, SHARING, (&raw const *shared).cast_mut().cast()) };
        if pid > 0 && shared.options.stand_in {
            while shared.grandchild.0.load(SeqCst) == 0 {
                std::thread::yield_now();
            }
            pid = shared.grandchild.0.load(SeqCst);
        }
        Ok(Self { pid: nix::errno::Errno::result(pid)?, shared, _stack: stack })
    }

    pub fn has_stand_in(&self) -> bool {
        self.shared.options.stand_in
    }

    pub fn release(&self) {
        self.shared.released.store(1, SeqCst);
        // SAFETY: waking a futex touches no memory.
        unsafe {
            call(libc::SYS_futex, [self.shared.released.as_ptr() as usize, libc::FUTEX_WAKE as usize, 1])
        };
    }

    /// Whether mappings were moved by raising the stack limit, which must be undone at `exec`.
    pub fn has_raised_stack_limit(&self) -> bool {
        self.shared.stack_limit.is_some()
    }

    pub fn exec_error(&self) -> Option<io::Error> {
        let cause = Some(self.shared.error.load(SeqCst))
            .filter(|&code| code != 0)
            .map(io::Error::from_raw_os_error)?;
        Some(io::Error::other(format!("cannot run {}: {cause}", self.shared.program.to_string_lossy())))
    }
}

/// Puts back the stack limit of a process that is stopped at `exec`. The limit was raised to move the
/// mappings, and glibc would give every thread a stack of that size.
pub fn restore_stack_limit(pid: i32) {
    if let Ok((rlim_cur, rlim_max)) = getrlimit(Resource::RLIMIT_STACK) {
        // SAFETY: the kernel only reads the limit.
        unsafe {
            libc::prlimit(pid, libc::RLIMIT_STACK, &libc::rlimit { rlim_cur, rlim_max }, std::ptr::null_mut())
        };
    }
}

/// Starts the target, and then only waits to be killed.
extern "C" fn stand_in(shared: *mut c_void) -> i32 {
    // SAFETY: the supervisor keeps `shared` alive, and reads `errno` only once this has reported.
    unsafe {
        let (pid, stack) = &(*shared.cast::<Shared>()).grandchild;
        pid.store(libc::clone(become_target, *stack, SHARING, shared), SeqCst);
        loop {
            call(libc::SYS_ppoll, []);
        }
    }
}

extern "C" fn become_target(shared: *mut c_void) -> i32 {
    const QUERY: usize = 0xffff_ffff;
    let no_signals = 0_u64;
    // SAFETY: the supervisor keeps `shared` alive, and each pointer below leads into it or this stack.
    unsafe {
        let shared = &*shared.cast::<Shared>();
        let options = &shared.options;
        if !options.stand_in {
            call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize]);
        }
        call(libc::SYS_setpgid, [0, 0]);
        call(libc::SYS_dup3, [options.outputs[0] as usize, 1]);
        // This fails and does no harm if it is standard error already.
        call(libc::SYS_dup3, [options.outputs[1] as usize, 2]);
        call(libc::SYS_close, [0]);
        call(
            libc::SYS_openat,
            [libc::AT_FDCWD as usize, c"/dev/null".as_ptr() as usize, libc::O_RDONLY as usize],
        );
        if let Some(input) = options.input {
            call(libc::SYS_dup3, [input as usize, 0]);
        }
        if options.layout.is_some() {
            let persona = call(libc::SYS_personality, [QUERY]) as usize;
            call(libc::SYS_personality, [persona | libc::ADDR_NO_RANDOMIZE as usize]);
        }
        if let Some(limit) = &shared.stack_limit {
            call(libc::SYS_prlimit64, [0, libc::RLIMIT_STACK as usize, &raw const *limit as usize]);
        }
        if let Some(cpus) = &options.cpus {
            call(libc::SYS_sched_setaffinity, [0, size_of::<CpuSet>(), &raw const *cpus as usize]);
        }
        if options.emulated {
            // qemu writes a core file of its own under any limit but zero.
            let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            call(libc::SYS_prlimit64, [0, libc::RLIMIT_CORE as usize, &raw const none as usize]);
        }
        if options.debugged {
            call(libc::SYS_prctl, [libc::PR_SET_PTRACER as usize, libc::PR_SET_PTRACER_ANY as usize]);
        }
        while shared.released.load(SeqCst) == 0 {
            call(libc::SYS_futex, [shared.released.as_ptr() as usize, libc::FUTEX_WAIT as usize]);
        }
        call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, &raw const no_signals as usize, 0, 8]);
        let (words, variables) = (shared.words.pointers.as_ptr(), shared.variables.pointers.as_ptr());
        let error =
            call(libc::SYS_execve, [shared.program.as_ptr() as usize, words as usize, variables as usize]);
        shared.error.store(-error as i32, SeqCst);
    }
    127
}

/// Makes a system call. Unlike libc's wrappers, it does not write `errno`, which the child shares with the
/// supervisor.
///
/// # Safety
/// The arguments must suit the call. Those that are left out are zero.
unsafe fn call<const N: usize>(number: i64, arguments: [usize; N]) -> i64 {
    // SAFETY: the caller vouches for it.
    unsafe { Native::call(number, std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0))) }
}

//! Finds out what this machine allows, by trying each thing as a run would.

use super::{Error, Options};
use crate::exec::system::{Native, System};
use crate::exec::{
    Abilities, ExecError, Executor, Instruments, NEEDS_PRELOADING, NEEDS_TRACING, Pool, Request, Swap, Use,
    Variant, emulator,
};
use crate::store::FORMAT;
use crate::target::{Rules, Target, uv};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// What `doctor --json` prints.
#[derive(Serialize)]
pub struct Checkup {
    pub format: u32,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub available: bool,
    /// Where it is, or why it is not.
    pub detail: String,
    /// What is lost without it.
    pub needed_for: &'static str,
    pub enable: &'static str,
    pub docker: &'static str,
}

type Outcome = Result<String, String>;

impl Check {
    fn new(name: &'static str, outcome: Outcome, [needed_for, enable, docker]: [&'static str; 3]) -> Self {
        Self {
            name,
            available: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|why| why),
            needed_for,
            enable,
            docker,
        }
    }
}

const PRELOAD: [&str; 3] = [
    NEEDS_PRELOADING,
    "on Linux, allow executable memory files (sysctl vm.memfd_noexec=0), or without ptrace set TMPDIR to a folder that allows execution",
    "the same, on the host",
];
const PTRACE: [&str; 3] = [
    NEEDS_TRACING,
    "on Linux, mount /proc, sysctl kernel.yama.ptrace_scope=1, and do not run stressrun under a debugger",
    "nothing since Linux 4.8; before that, docker run --cap-add SYS_PTRACE",
];
const PERSONALITY: [&str; 3] = [
    "memory layouts that replay",
    "allow personality(ADDR_NO_RANDOMIZE) in the sandbox's seccomp filter",
    "docker run --security-opt seccomp=unconfined",
];
const USER_NAMESPACES: &str =
    "sysctl user.max_user_namespaces=10000, and on Ubuntu kernel.apparmor_restrict_unprivileged_userns=0";
const NETWORK: [&str; 3] = [
    "--no-network",
    USER_NAMESPACES,
    "docker run --security-opt seccomp=unconfined, or do without: --network none",
];
const MOUNT: [&str; 3] = [
    "confirming a clash between libraries in a target that cannot be traced",
    USER_NAMESPACES,
    "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined",
];
const OVERLAY: [&str; 3] = [
    "--isolate, and going on after a trial has left a file that later ones fail on",
    "Linux 5.11 or later, and user namespaces as above",
    "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined",
];
const PYTHON: [&str; 3] = [
    "scripts as targets",
    "install CPython 3.8 or later, or name one with --python",
    "RUN apt-get install -y python3",
];
const QEMU: [&str; 3] = ["--cpu", "install the package qemu-user", "RUN apt-get install -y qemu-user"];
const UV: [&str; 3] =
    ["environments from PEP 723 headers, and --with", "pip install uv", "RUN pip install uv"];
const GDB: [&str; 3] = ["replay --gdb", "install the package gdb", "RUN apt-get install -y gdb"];

/// An error means that no trial can run here at all.
pub fn checkup(options: &Options) -> Result<Checkup, Error> {
    let own = std::env::current_exe().or_else(|_| Native::own_executable()).map_err(ExecError::from)?;
    let words = vec![own.to_string_lossy().into_owned(), "--version".into()];
    let target = Target::command(Path::new("/"), words).map_err(crate::store::StoreError::from)?;
    let Abilities { trace, fix_layout, .. } = Pool::new(&Variant::new(target.clone()), 1)?.abilities();
    let allowed = |is_allowed: bool| if is_allowed { Ok(String::new()) } else { Err("refused".into()) };
    let starts = |pool: Result<Pool, ExecError>| {
        let reason = |text: String| text.split_once("refuses: ").map_or(text.clone(), |(_, why)| why.into());
        pool.map(|_| String::new()).map_err(|error| reason(error.to_string()))
    };
    let offline = Target { rules: Rules { no_network: true, ..Rules::default() }, ..target.clone() };
    let swap = Swap { original: own.clone(), stand_in: own };
    let checks = vec![
        Check::new("preload", preload(&target, options)?, PRELOAD),
        Check::new(
            "ptrace",
            allowed(trace).map_err(|why| format!("{why}, so the portable back end is used")),
            PTRACE,
        ),
        Check::new(
            "personality",
            allowed(fix_layout).map_err(|why| if trace { why } else { "not used without ptrace".into() }),
            PERSONALITY,
        ),
        Check::new("network namespaces", starts(Pool::new(&Variant::new(offline), 1)), NETWORK),
        Check::new(
            "mount namespaces",
            starts(Pool::new(&Variant::with_swaps(target.clone(), vec![swap]), 1)),
            MOUNT,
        ),
        Check::new("python", python(), PYTHON),
        Check::new("qemu", located(emulator::find().ok()), QEMU),
        Check::new("uv", located(uv::find_program()), UV),
        Check::new("gdb", located(which::which("gdb").ok()), GDB),
        Check::new("overlays", starts(isolating(&target)), OVERLAY),
    ];
    Ok(Checkup { format: FORMAT, checks })
}

fn isolating(target: &Target) -> Result<Pool, ExecError> {
    let variant = Variant::new(Target { folder: std::env::current_dir()?, ..target.clone() });
    let mut pool = Pool::new(&variant, 1)?;
    pool.isolate(&variant).map(|()| pool)
}

fn located(path: Option<PathBuf>) -> Outcome {
    path.map(|path| path.display().to_string()).ok_or_else(|| "not on PATH".into())
}

/// A snapshot is the shim's doing, whereas the loader only warns of a library that it cannot preload.
fn preload(target: &Target, options: &Options) -> Result<Outcome, Error> {
    let mut engine = Options { jobs: 1, ..options.clone() }.engine(target, options.settings(), &())?;
    let request = Request {
        mode: crate::exec::Mode::Snapshot { slot: 0, depth: 0 },
        instruments: Instruments { shim: Use::Always, ..Instruments::default() },
        ..Request::default()
    };
    Ok(match engine.inspect("make a snapshot", request)?.verdict {
        crate::triage::Verdict::Paused => Ok(String::new()),
        _ => Err("the shim did not load".into()),
    })
}

/// The interpreter that a script in this folder would get.
fn python() -> Outcome {
    let target =
        Target::script(Path::new("."), "/dev/null", Vec::new(), None).map_err(|error| error.to_string())?;
    Ok(target.as_script().map_or_else(String::new, |it| format!("{} at {}", it.version, it.python.display())))
}

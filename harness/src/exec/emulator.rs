//! Runs a target on an emulated CPU, with qemu-user.

use crate::arch::{Native, Processor};
use crate::target::{Program, Target};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Variables that are passed to the guest with `-E`. qemu is dynamically linked too, and would obey them if
/// they were in its own environment.
const LOADER_VARIABLES: [&str; 5] =
    ["LD_PRELOAD", "LD_LIBRARY_PATH", "LD_DEBUG", "LD_DEBUG_OUTPUT", "GLIBC_TUNABLES"];

pub fn find() -> io::Result<PathBuf> {
    let name = Native::EMULATOR;
    which::which(name).or_else(|_| which::which(format!("{name}-static"))).map_err(|_| {
        io::Error::other(format!(
            "emulating a CPU needs {name}, which is not on PATH; install the package qemu-user"
        ))
    })
}

/// Checks that the target can run on each CPU model that was `asked` for, and returns their names as qemu
/// spells them.
pub fn models(target: &Target, asked: &[impl AsRef<str>]) -> io::Result<Vec<String>> {
    if asked.is_empty() {
        return Ok(Vec::new());
    }
    let listing = Command::new(find()?).args(["-cpu", "help"]).stdin(Stdio::null()).output()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let known = listing.lines().skip(1).take_while(|line| !line.trim().is_empty());
    let known: Vec<_> =
        known.filter_map(|line| line.split_whitespace().find(|word| *word != "x86")).collect();
    let spelled = |model: &str| match known.iter().find(|known| known.eq_ignore_ascii_case(model.trim())) {
        None => Err(format!(
            "qemu has no CPU model `{model}`; try {}, or see `{} -cpu help`",
            Native::EXAMPLES.join(" or "),
            Native::EMULATOR
        )),
        Some(known) if !Native::is_wide(known) => {
            Err(format!("the CPU model `{model}` cannot run 64-bit programs"))
        }
        Some(&known) => Ok(known.to_owned()),
    };
    check_program(target)?;
    asked.iter().map(|model| spelled(model.as_ref()).map_err(io::Error::other)).collect()
}

fn check_program(target: &Target) -> io::Result<()> {
    if target.as_suite().is_some_and(|suite| suite.units.len() > 1) {
        return Err(io::Error::other(
            "--cpu emulates one program, and this suite has several; name one of them",
        ));
    }
    let Program::Command { executable, .. } = &target.program else { return Ok(()) };
    let mut magic = [0; 4];
    _ = std::fs::File::open(target.folder.join(executable))?.read(&mut magic)?;
    (magic == object::elf::ELFMAG).then_some(()).ok_or_else(|| {
        io::Error::other(format!(
            "--cpu emulates one program and not those that it starts, and {} is a script; name the program itself",
            executable.display()
        ))
    })
}

/// Changes a program's path, its arguments and its environment so that it runs on the CPU `model`.
pub(super) fn wrap(
    program: &mut OsString,
    words: &mut Vec<OsString>,
    environment: &mut BTreeMap<OsString, OsString>,
    model: &str,
) -> io::Result<()> {
    let emulator = find()?.into_os_string();
    let mut wrapped = vec![emulator.clone(), "-cpu".into(), Native::emulator_argument(model).into()];
    for name in LOADER_VARIABLES {
        if let Some(value) = environment.remove(&OsString::from(name)) {
            wrapped.extend(["-E".into(), [name.into(), value].join("=".as_ref())]);
        }
    }
    let guest = std::mem::replace(program, emulator);
    let mut own = std::mem::take(words).into_iter();
    wrapped.extend(["-0".into(), own.next().unwrap_or_default(), guest]);
    *words = wrapped.into_iter().chain(own).collect();
    Ok(())
}

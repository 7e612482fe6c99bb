//! Compiles the shim and the witness, which the library embeds.
//!
//! The shim has no manifest because `cargo package` leaves out folders that do. Calling the
//! compiler directly also keeps the flags of the outer build, such as a sanitizer's, away from it.

use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};

const SUPPORTED: &str = "x86_64-unknown-linux-gnu";

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let target = env::var("TARGET").expect("cargo sets TARGET");
    if target != SUPPORTED {
        println!("cargo::error=stressrun supports only Linux on x86-64 with glibc, not {target}");
        return;
    }
    compile("shim", "shim/lib.rs");
    if initialize_first(&compile("witness", "shim/witness/lib.rs")).is_none() {
        println!("cargo::error=the witness could not be marked to be initialized first");
    }
}

fn compile(name: &str, source: &str) -> PathBuf {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join(format!("{name}.so"));
    // The wheel's build names a linker that keeps to an old glibc.
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    let status = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
        .args([source, &format!("--crate-name=stressrun_{name}"), "--crate-type=cdylib"])
        .args(linker)
        // Before glibc 2.34, `dlsym` has a library of its own.
        .arg("-ldl")
        .args(["--edition=2024", "--target", SUPPORTED])
        .args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=debuginfo"])
        // Thread cancellation and C++ exceptions unwind through the wrappers.
        .arg("-Cforce-unwind-tables=yes")
        .args(["-Clink-arg=-nostartfiles", "-Clink-arg=-Wl,-Bsymbolic"])
        .arg("-o")
        .arg(&out)
        .status();
    match status {
        Ok(status) if status.success() => {}
        other => println!("cargo::error=the {name} did not compile: {other:?}"),
    }
    out
}

/// Does what `-z initfirst` would, since zig's linker does not take that flag.
fn initialize_first(library: &Path) -> Option<()> {
    const PT_DYNAMIC: u32 = 2;
    const DT_FLAGS_1: usize = 0x6fff_fffb;
    const DF_1_INITFIRST: u8 = 0x20;
    let mut elf = fs::read(library).ok()?;
    let word = |at: usize| Some(u64::from_le_bytes(*elf.get(at..)?.first_chunk()?) as usize);
    let mut headers = (word(0x20)?..).step_by(56).take(usize::from(word(0x38)? as u16));
    let dynamic = headers.find(|&at| word(at).is_some_and(|kind| kind as u32 == PT_DYNAMIC))?;
    let mut entries = (word(dynamic + 8)?..).step_by(16).take(word(dynamic + 32)? / 16);
    let flags = entries.find(|&at| word(at) == Some(DT_FLAGS_1))? + 8;
    elf[flags] |= DF_1_INITFIRST;
    fs::write(library, elf).ok()
}

//! Compiles the shim and the witness, which the library embeds.
//!
//! The shim has no manifest because `cargo package` leaves out folders that do. Calling the
//! compiler directly also keeps the flags of the outer build, such as a sanitizer's, away from it.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};

const LINUX: [&str; 2] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];
/// It has only the portable back end, and no shim.
const MACOS: [&str; 2] = ["x86_64-apple-darwin", "aarch64-apple-darwin"];

fn target() -> String {
    env::var("TARGET").expect("cargo sets TARGET")
}

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let target = target();
    // The variable that tells cargo how to run programs for this target.
    let runner = format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace('-', "_"));
    println!("cargo::rustc-env=STRESSRUN_RUNNER_VARIABLE={runner}");
    if MACOS.contains(&&*target) {
        return;
    } else if !LINUX.contains(&&*target) {
        println!(
            "cargo::error=stressrun needs Linux with glibc or macOS, on x86-64 or aarch64, and not {target}"
        );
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
        .args(["--edition=2024", "--target", &target()])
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

/// Marks a library so that its constructor runs before all others. The linker flag `-z initfirst`
/// does the same, but zig's linker does not take it.
fn initialize_first(library: &Path) -> Option<()> {
    let mut bytes = fs::read(library).ok()?;
    let segments = FileHeader64::<LE>::parse(&*bytes).ok()?.program_headers(LE, &*bytes).ok()?;
    let (start, len) = segments.iter().find(|it| it.p_type(LE) == elf::PT_DYNAMIC)?.file_range(LE);
    let dynamic = bytes.get_mut(start as usize..(start + len) as usize)?;
    let entries = object::pod::slice_from_all_bytes_mut::<Dyn64<LE>>(dynamic).ok()?;
    let flags = entries.iter_mut().find(|entry| entry.d_tag(LE) == elf::DT_FLAGS_1)?;
    flags.d_val.set(LE, flags.d_val(LE) | elf::DF_1_INITFIRST.0);
    fs::write(library, bytes).ok()
}

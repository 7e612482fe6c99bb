//! Compiles the shim and the witness, which the library embeds.
//!
//! The shim has no manifest because `cargo package` leaves out folders that do. Calling the
//! compiler directly also keeps the flags of the outer build, such as a sanitizer's, away from it.

use std::{env, path::PathBuf, process::Command};

const SUPPORTED: &str = "x86_64-unknown-linux-gnu";

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let target = env::var("TARGET").expect("cargo sets TARGET");
    if target != SUPPORTED {
        println!("cargo::error=stressrun supports only Linux on x86-64 with glibc, not {target}");
        return;
    }
    compile("shim", "shim/lib.rs", &[]);
    compile("witness", "shim/witness/lib.rs", &["-Clink-arg=-Wl,-z,initfirst"]);
}

fn compile(name: &str, source: &str, flags: &[&str]) {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let status = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
        .args([source, &format!("--crate-name=stressrun_{name}"), "--crate-type=cdylib"])
        .args(flags)
        .args(["--edition=2024", "--target", SUPPORTED])
        .args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=debuginfo"])
        // Thread cancellation and C++ exceptions unwind through the wrappers.
        .arg("-Cforce-unwind-tables=yes")
        .args(["-Clink-arg=-nostartfiles", "-Clink-arg=-Wl,-Bsymbolic"])
        .arg("-o")
        .arg(out.join(format!("{name}.so")))
        .status();
    match status {
        Ok(status) if status.success() => {}
        other => println!("cargo::error=the {name} did not compile: {other:?}"),
    }
}

//! The part of a fingerprint that does not depend on the target.

use super::Fingerprint;
use crate::arch::{self, Conventions, Processor};
use crate::exec::system::{self, Machine, System};
use std::collections::BTreeMap;

/// Their values are settings, and say nothing of the user.
const SETTINGS: [&str; 18] = [
    "GLIBC_TUNABLES",
    "KMP_DUPLICATE_LIB_OK",
    "LANG",
    "LC_ALL",
    "LD_BIND_NOW",
    "MALLOC_ARENA_MAX",
    "MALLOC_CHECK_",
    "MALLOC_PERTURB_",
    "MKL_NUM_THREADS",
    "MKL_THREADING_LAYER",
    "OMP_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS",
    "PYTHONDEVMODE",
    "PYTHONHASHSEED",
    "PYTHONMALLOC",
    "PYTHONOPTIMIZE",
    "PYTHON_GIL",
];
/// Their values are paths, so it is only noted that they are set.
const PATHS: [&str; 4] = ["LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "PYTHONPATH"];

pub fn describe() -> Fingerprint {
    let Machine { system, glibc, cpu, emulation } = system::Native::machine();
    let kernel = nix::sys::utsname::uname().map(|names| names.release().to_string_lossy().into_owned());
    Fingerprint {
        system,
        kernel: kernel.unwrap_or_default(),
        glibc,
        architecture: arch::Native::NAME.into(),
        cpus: std::thread::available_parallelism().map_or(0, usize::from),
        cpu_features: arch::Native::extensions().into_iter().map(String::from).collect(),
        emulation: emulation.into(),
        cpu,
        variables: variables(),
        ..Fingerprint::default()
    }
}

fn variables() -> BTreeMap<String, String> {
    let shown = |name: &&str| {
        let value = std::env::var_os(name)?.to_string_lossy().into_owned();
        let is_private = PATHS.contains(name) || value.contains('/');
        Some(((*name).into(), if is_private { "(set)".into() } else { value }))
    };
    SETTINGS.iter().chain(&PATHS).filter_map(shown).collect()
}

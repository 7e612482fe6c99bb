//! The part of a fingerprint that does not depend on the target.

use super::Fingerprint;
use crate::exec::host;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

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
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let release = read("/etc/os-release");
    let system = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or_default();
    let (cpu, kernel) = (host::cpu_name(), read("/proc/sys/kernel/osrelease"));
    Fingerprint {
        system: system.trim_matches(['"', '\'']).into(),
        kernel: kernel.trim().into(),
        glibc: host::glibc_version(),
        cpus: std::thread::available_parallelism().map_or(0, usize::from),
        cpu_features: cpu_features(),
        emulation: emulation(&cpu, &host::hypervisor()).into(),
        cpu,
        variables: variables(),
        ..Fingerprint::default()
    }
}

/// As the processor tells a program. Under an emulator, `/proc/cpuinfo` is that of the real one.
fn cpu_features() -> BTreeSet<String> {
    macro_rules! present {
        ($($name:tt)*) => { [$(std::arch::is_x86_feature_detected!($name).then_some($name)),*] };
    }
    let features = present!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "cmpxchg16b" "aes" "pclmulqdq" "avx" "f16c" "rdrand" "avx2"
        "fma" "bmi1" "bmi2" "lzcnt" "movbe" "rtm" "adx" "rdseed" "ermsb" "sha" "gfni" "vaes" "vpclmulqdq" "avxvnni"
        "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni"
        "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    features.into_iter().flatten().map(String::from).collect()
}

/// A hypervisor that runs code on the real CPU is no emulation.
fn emulation(cpu: &str, hypervisor: &str) -> &'static str {
    if cpu.starts_with("VirtualApple") {
        "Rosetta"
    } else if hypervisor.starts_with("TCG") || cpu.starts_with("QEMU TCG") {
        "qemu"
    } else if hypervisor.starts_with("FEX") {
        "FEX"
    } else if cpu.starts_with("Box64") {
        "Box64"
    } else {
        "none"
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

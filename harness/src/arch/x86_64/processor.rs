//! The models and extensions of x86-64.

use super::{Instruction, X86_64};
use crate::arch::instruction::Decode;
use crate::arch::processor::{Processor, Refusal};
use iced_x86::{Formatter, IntelFormatter, Mnemonic};

impl Processor for X86_64 {
    const EMULATOR: &str = "qemu-x86_64";
    /// qemu emulates nothing that later models added.
    const GENERATIONS: &[&str] =
        &["Conroe", "Penryn", "Nehalem", "Westmere", "SandyBridge", "IvyBridge", "Haswell", "Broadwell"];
    const EXAMPLES: [&str; 2] = ["Nehalem", "Haswell"];

    fn is_wide(model: &str) -> bool {
        const NARROW: [&str; 8] = ["486", "pentium", "athlon", "n270", "coreduo", "kvm32", "qemu32", "base"];
        !NARROW.iter().any(|narrow| model.starts_with(narrow))
    }

    /// `check=off` stops qemu from warning on standard error of each feature that it cannot emulate.
    fn emulator_argument(model: &str) -> String {
        format!("{model},check=off")
    }

    fn extensions() -> Vec<&'static str> {
        macro_rules! present {
            ($($name:tt)*) => { [$(std::arch::is_x86_feature_detected!($name).then_some($name)),*] };
        }
        let extensions = present!(
            "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "cmpxchg16b" "aes" "pclmulqdq" "avx" "f16c" "rdrand"
            "avx2" "fma" "bmi1" "bmi2" "lzcnt" "movbe" "rtm" "adx" "rdseed" "ermsb" "sha" "gfni" "vaes" "vpclmulqdq"
            "avxvnni" "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2"
            "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
        );
        extensions.into_iter().flatten().collect()
    }

    fn refusal(code: &[u8], address: u64) -> Option<Refusal> {
        let (Instruction(instruction), mut text) = (Instruction::all(code, address).next()?, String::new());
        IntelFormatter::new().format(&instruction, &mut text);
        let is_trap = instruction.is_invalid()
            || matches!(instruction.mnemonic(), Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2);
        let features = instruction.cpuid_features().iter().filter(|_| !is_trap);
        Some(Refusal { text, extensions: features.map(|feature| format!("{feature:?}")).collect() })
    }
}

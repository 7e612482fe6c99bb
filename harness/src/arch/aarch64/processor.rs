//! The models and extensions of 64-bit ARM.

use super::Aarch64;
use crate::arch::processor::{Processor, Refusal};
use disarm64::{InsnDisplay, InsnOpcode};
use itertools::Itertools;

impl Processor for Aarch64 {
    const EMULATOR: &str = "qemu-aarch64";
    /// The first has no extension. The second adds LSE and the dot product, and the last all that qemu knows.
    const GENERATIONS: &[&str] = &["cortex-a53", "neoverse-n1", "max"];
    const EXAMPLES: [&str; 2] = ["cortex-a53", "neoverse-n1"];

    fn is_wide(model: &str) -> bool {
        match model.strip_prefix("cortex-a") {
            Some(number) => {
                number.trim_end_matches(char::is_alphabetic).parse().is_ok_and(|it: u32| it >= 34)
            }
            None => ["a64fx", "max"].contains(&model) || model.starts_with("neoverse"),
        }
    }

    fn emulator_argument(model: &str) -> String {
        model.into()
    }

    fn extensions() -> Vec<&'static str> {
        macro_rules! present {
            ($($name:tt)*) => { [$(std::arch::is_aarch64_feature_detected!($name).then_some($name)),*] };
        }
        let extensions = present!(
            "crc" "aes" "sha2" "sha3" "sm4" "lse" "lse2" "rdm" "fp16" "fhm" "dotprod" "rcpc" "rcpc2" "jsconv" "fcma"
            "paca" "bti" "frintts" "i8mm" "bf16" "rand" "mte" "sve" "sve2"
        );
        extensions.into_iter().flatten().collect()
    }

    fn refusal(code: &[u8], address: u64) -> Option<Refusal> {
        let word = u32::from_le_bytes(*code.first_chunk()?);
        let Some(opcode) = disarm64::decoder::decode(word) else {
            return Some(Refusal { text: format!(".inst {word:#010x}"), extensions: Vec::new() });
        };
        let extensions = match format!("{:?}", opcode.definition().feature_set).as_str() {
            // Every processor that runs Linux has these.
            "V8" | "FP" | "SIMD" => Vec::new(),
            "DOTPROD" => vec!["the dot product extension (DOTPROD)".into()],
            other => vec![other.into()],
        };
        Some(Refusal {
            text: opcode.display_at(address).to_string().split_whitespace().join(" "),
            extensions,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_instruction_names_its_extension() {
        let needs = |word: u32| Aarch64::refusal(&word.to_le_bytes(), 0).unwrap().extensions.concat();
        let (ldaddal, sdot, ptrue, udf) = (0xb8e0_0020, 0x4e82_9420, 0x2518_e3e0, 0);
        assert_eq!(
            [ldaddal, sdot, ptrue, udf].map(needs),
            ["LSE", "the dot product extension (DOTPROD)", "SVE", ""]
        );
    }
}

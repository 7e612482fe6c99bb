//! The models of an architecture's processors, and the extensions that tell them apart.

pub trait Processor {
    /// qemu-user's program.
    const EMULATOR: &str;
    /// Models that it has, from the oldest on. Each has every extension of those before it.
    const GENERATIONS: &[&str];
    /// An old and a newer model, for advice.
    const EXAMPLES: [&str; 2];

    /// Whether one of the emulator's models can run 64-bit programs.
    fn is_wide(model: &str) -> bool;

    /// The value for the emulator's `-cpu`.
    fn emulator_argument(model: &str) -> String;

    /// As the processor tells a program. Under an emulator, the kernel's files describe the real one.
    fn extensions() -> Vec<&'static str>;

    /// Describes the instruction at the start of `code`, which a processor has refused.
    fn refusal(code: &[u8], address: u64) -> Option<Refusal>;
}

pub struct Refusal {
    /// In assembly language.
    pub text: String,
    /// It is empty if no processor would run the instruction.
    pub extensions: Vec<String>,
}

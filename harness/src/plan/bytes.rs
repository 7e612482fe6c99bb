//! Reads any bytes as a plan, for a fuzzer or a property test to choose.

use super::{Domain, Plan, Rng};
use rand::SeedableRng;

const WORD: usize = 4;
const MAX_WORDS: usize = 16;

impl Plan {
    /// The first four bytes draw a plan, and each four after them change one of its factors. So a
    /// longer input stays near the shorter one that it begins with. No bytes run the target as written.
    pub fn from_bytes(bytes: &[u8], domain: &Domain) -> Self {
        let mut streams = bytes
            .chunks(WORD)
            .take(MAX_WORDS)
            .map(|word| Rng::seed_from_u64(word.iter().fold(1, |seed, &byte| seed << 8 | u64::from(byte))));
        let first = streams.next().map(|mut rng| Self::sample(domain, &mut rng)).unwrap_or_default();
        streams.fold(first, |plan, mut rng| plan.nudged(domain, &mut rng))
    }
}

//! The part of the `alloc` factor that the shim's heap carries out.

use crate::plan::{Rng, is_default, pick};
use rand::RngExt;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Heap {
    #[serde(skip_serializing_if = "is_default")]
    pub guard: Option<Guard>,
    /// The byte that fills new blocks. Zero for none.
    #[serde(skip_serializing_if = "is_default")]
    pub junk: u8,
    /// The byte that fills freed blocks. Zero for none.
    #[serde(skip_serializing_if = "is_default")]
    pub scrub: u8,
    /// How many freed blocks are held back.
    #[serde(skip_serializing_if = "is_default")]
    pub quarantine: u32,
    /// Canary bytes on each side of a block.
    #[serde(skip_serializing_if = "is_default")]
    pub padding: u32,
    /// Which blocks are watched, by the place that allocates them.
    #[serde(skip_serializing_if = "is_default")]
    pub sites: Sample,
    /// Which blocks are watched, by their size.
    #[serde(skip_serializing_if = "is_default")]
    pub sizes: Sample,
}

/// Where a block lies against its inaccessible page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    After,
    Before,
    /// After, and with no gap for alignment. That breaks `malloc`'s contract, so it is never drawn:
    /// it only locates an overrun that a canary has already proved.
    Flush,
}

/// The keys whose lowest `bits` bits are those of `value`: one in 2^`bits`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    pub bits: u8,
    pub value: u32,
}

impl Sample {
    /// Enough to single out one key among thousands.
    pub const MAX_BITS: u8 = 20;

    pub fn only(key: u32) -> Self {
        Self { bits: Self::MAX_BITS, value: key }
    }

    pub fn mask(self) -> u32 {
        (1 << self.bits.min(Self::MAX_BITS)) - 1
    }

    pub fn halves(self) -> Option<[Self; 2]> {
        let half =
            |bit: u32| Self { bits: self.bits + 1, value: self.value & self.mask() | bit << self.bits };
        (self.bits < Self::MAX_BITS).then(|| [half(0), half(1)])
    }
}

impl Heap {
    /// Bytes that make a wild pointer, a negative or huge number, a true flag or a NaN.
    const FILLS: [u8; 5] = [0xa5, 0x5a, 0xff, 0x7f, 0x01];

    pub fn sample(rng: &mut Rng) -> Self {
        let mut heap = Self::default();
        if rng.random_bool(0.6) {
            heap.junk = pick(&Self::FILLS, rng);
        }
        if rng.random_bool(0.5) {
            heap.guard = Some(pick(&[Guard::After, Guard::After, Guard::Before], rng));
            let sample = Sample { bits: pick(&[0, 0, 1, 2, 4], rng), value: rng.random() };
            let sample = Sample { value: sample.value & sample.mask(), ..sample };
            *(if rng.random() { &mut heap.sites } else { &mut heap.sizes }) = sample;
        } else {
            heap.scrub = if rng.random_bool(0.85) { pick(&Self::FILLS, rng) } else { 0 };
            heap.quarantine = pick(&[0, 1, 16, 256, 4096, 4096], rng);
            heap.padding = pick(&[0, 1, 8, 16, 40, 128], rng);
        }
        heap
    }

    pub fn simpler(&self) -> Vec<Self> {
        let (sites, sizes) = (Sample::default(), Sample::default());
        let mut simpler = vec![
            Self { junk: 0, ..*self },
            Self { scrub: 0, ..*self },
            Self { padding: 0, ..*self },
            Self { quarantine: 0, ..*self },
            Self { guard: None, ..*self },
        ];
        // Watching every block is simpler than watching some, and survives a rebuild.
        if self.guard != Some(Guard::Flush) {
            simpler.push(Self { sites, sizes, ..*self });
        }
        simpler
    }

    pub fn describe(&self) -> Vec<String> {
        let blocks =
            if self.sites.bits == 0 && self.sizes.bits == 0 { "heap blocks" } else { "certain heap blocks" };
        let mut phrases = Vec::new();
        phrases.extend(self.guard.map(|guard| match guard {
            Guard::After | Guard::Flush => format!("a guard page after {blocks}"),
            Guard::Before => format!("a guard page before {blocks}"),
        }));
        if self.junk != 0 {
            phrases.push(format!("{blocks} filled with {:#04x} when new", self.junk));
        }
        if self.scrub != 0 {
            phrases.push(format!("{blocks} filled with {:#04x} when freed", self.scrub));
        }
        if self.quarantine != 0 {
            phrases.push(format!("up to {} freed blocks held back from reuse", self.quarantine));
        }
        if self.padding != 0 {
            phrases.push(format!("{}-byte canaries around {blocks}", self.padding));
        }
        if phrases.is_empty() {
            phrases.push("realloc moving every block".into());
        }
        phrases
    }
}

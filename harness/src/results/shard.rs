//! A shard: one of several runs that share a hunt, each on a random stream of its own.

use crate::control::mix;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// Such as `2/4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    /// From 1.
    pub index: u32,
    pub count: u32,
}

/// As `summary.json` records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    #[serde(flatten)]
    pub slot: Slot,
    /// Of all shards together.
    pub iters: Option<u64>,
    /// Whether the user chose the seed. Only then does another seed make it another hunt.
    pub seeded: bool,
    pub host: String,
}

impl Slot {
    pub const MOST: u32 = 100_000;

    fn is_valid(self) -> bool {
        (1..=self.count).contains(&self.index) && self.count <= Self::MOST
    }

    /// The shares of all slots add up to `iters`.
    pub fn share(self, iters: u64) -> u64 {
        let (index, count) = (u64::from(self.index), u64::from(self.count.max(1)));
        iters / count + u64::from(index <= iters % count)
    }

    /// The seed of this slot's stream. Neighbouring seeds share no stream, as `seed + index` would.
    pub fn stream(self, seed: u64) -> u64 {
        mix(mix(seed) ^ (u64::from(self.count) << 32 | u64::from(self.index)))
    }
}

impl FromStr for Slot {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        text.split_once('/')
            .and_then(parse)
            .filter(|slot| slot.is_valid())
            .ok_or_else(|| format!("expected I/N such as 2/4, with I from 1 to N and N up to {}", Self::MOST))
    }
}

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Shard {
    /// A shard that runs on this machine.
    pub fn here(slot: Slot, iters: Option<u64>, seeded: bool) -> Self {
        let host = nix::sys::utsname::uname().map(|names| names.nodename().to_string_lossy().into_owned());
        Self { slot, iters, seeded, host: host.unwrap_or_default() }
    }

    pub fn share(&self) -> Option<u64> {
        self.iters.map(|iters| self.slot.share(iters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    fn slots(count: u32) -> impl Iterator<Item = Slot> {
        (1..=count).map(move |index| Slot { index, count })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn shares_are_even_and_add_up(iters: u64, count in 1..200_u32) {
            let shares: Vec<_> = slots(count).map(|slot| slot.share(iters)).collect();
            prop_assert_eq!(shares.iter().sum::<u64>(), iters);
            prop_assert!(shares[0] - shares[shares.len() - 1] <= 1);
        }
    }

    #[test]
    fn no_two_seeds_and_slots_share_a_stream() {
        let streams = (0..50).flat_map(|seed| (1..=8).flat_map(slots).map(move |slot| slot.stream(seed)));
        assert_eq!(streams.collect::<BTreeSet<_>>().len(), 50 * 36);
    }

    #[test]
    fn slots_count_from_one() {
        assert_eq!(" 2 / 4".parse(), Ok(Slot { index: 2, count: 4 }));
        for text in ["", "2", "0/4", "5/4", "1/0", "-1/4", "1/4/2", "1/999999"] {
            assert!(text.parse::<Slot>().is_err(), "{text}");
        }
    }
}

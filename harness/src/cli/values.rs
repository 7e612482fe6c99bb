//! Parses the values of flags.

use crate::plan::{Choices, Factor};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Such as `5000`, `5_000`, `5,000`, `5k` or `1.5M`.
pub fn count(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let digits = if is_grouped { text.replace(['_', ','], "") } else { text.into() };
    let scaled =
        |suffixes: [char; 2], scale: f64| Some(digits.strip_suffix(suffixes)?.parse::<f64>().ok()? * scale);
    let scaled = scaled(['k', 'K'], 1e3).or_else(|| scaled(['m', 'M'], 1e6));
    let whole = scaled
        .filter(|number| (number - number.round()).abs() < 1e-6 && *number < 1e18)
        .map(|number| number.round() as u64);
    whole
        .or_else(|| digits.parse().ok())
        .filter(|&count| count > 0)
        .ok_or_else(|| "expected a count above zero, such as 5000 or 5k".into())
}

pub fn jobs(text: &str) -> Result<usize, String> {
    const MOST: u64 = 1024;
    count(text)
        .ok()
        .filter(|&jobs| jobs <= MOST)
        .map(|jobs| jobs as usize)
        .ok_or_else(|| format!("expected a number from 1 to {MOST}"))
}

/// Such as `500M`, `2 GB` or `1.5GiB`. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let bare = text.trim_end_matches('b').trim_end_matches('i');
    let scaled = |(unit, power): (char, i32)| {
        Some(bare.strip_suffix(unit)?.trim().parse::<f64>().ok()? * 1024_f64.powi(power))
    };
    let bytes = "kmgt".chars().zip(1..).find_map(scaled).or_else(|| bare.parse().ok());
    let bytes = bytes.filter(|bytes| (1e6..1e18).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "expected a size of 1M or more, such as 500M or 2G".into())
}

/// Such as `90`, `90s`, `1.5m` or `1h 30m`.
pub fn time(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text.trim()).ok());
    time.filter(|time| !time.is_zero() && *time <= LONGEST)
        .ok_or_else(|| "expected a time above zero and up to a year, such as 90s or 1.5m".into())
}

/// Such as `0.01` or `1%`.
pub fn share(text: &str) -> Result<f64, String> {
    crate::store::case::parse_rate(text)
        .filter(|&share| share > 0.0)
        .ok_or_else(|| "expected a share above 0 and below 100%, such as 0.01 or 1%".into())
}

/// Whether the last arguments, `words`, came after `--`. clap does not say.
pub fn follow_dashes(words: &[String]) -> bool {
    std::env::args_os().rev().nth(words.len()).is_some_and(|word| word == "--")
}

pub fn folder(text: &str) -> Result<PathBuf, String> {
    Path::new(text).canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| "no such folder".into())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Factors(pub Vec<Factor>);

impl Factors {
    /// All, where the flag was left out.
    pub fn chosen(flag: &Option<Self>) -> Choices {
        flag.as_ref().map_or_else(Choices::default, |factors| Choices::of(&factors.0))
    }
}

pub fn factors(text: &str) -> Result<Factors, String> {
    let names: Vec<_> = text.split(',').map(|name| name.trim().to_lowercase()).collect();
    let is_named = |factor: &Factor| names == ["all"] || names.iter().any(|name| name == factor.name());
    let unknown = names.iter().find(|name| Factor::ALL.iter().all(|factor| factor.name() != *name));
    match unknown.filter(|_| names != ["none"] && names != ["all"]) {
        Some(name) => Err(format!(
            "`{name}` is no factor; list some of {}, or say none",
            Factor::ALL.map(Factor::name).join(", ")
        )),
        None => Ok(Factors(Factor::ALL.into_iter().filter(is_named).collect())),
    }
}

pub fn variable(text: &str) -> Result<(String, Vec<String>), String> {
    let (name, values) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=a,b")?;
    Ok((name.into(), values.split(',').map(String::from).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_people_type_them() {
        for text in ["5000", "5_000", "5,000", "5k", " 5K", "0.005M"] {
            assert_eq!(count(text), Ok(5000), "{text}");
        }
        for text in ["", "0", "-1", "1.5", "1,5k", "0.0001k", "k", "infk", "1e30k", "five"] {
            assert!(count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for text in ["90", "90s", "1.5m", "1m 30s", "90000ms"] {
            assert_eq!(time(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "0", "-3", "nan", "1e300", "soon"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["512M", "512 MB", "0.5GiB", "524288k", "536870912"] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "512", "-1G", "infG", "lots"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn factors_are_listed_in_any_order() {
        assert_eq!(factors("hash, Order"), Ok(Factors(vec![Factor::Order, Factor::Hash])));
        assert_eq!(factors("none"), Ok(Factors(Vec::new())));
        assert!(factors("none,hash").is_err());
    }
}

//! What a case expects of its target.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub enum Expect {
    #[default]
    Pass,
    /// A known bug.
    Fail,
    /// The highest rate that is tolerated, above 0 and below 1.
    AtMost(f64),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "`expect` must be \"pass\", \"fail\" or a rate such as \"1%\"")]
enum Written {
    Word(String),
    Number(f64),
}

/// Such as `0.01` or `1%`, from zero to below one.
pub fn parse_rate(text: &str) -> Option<f64> {
    let text = text.trim();
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number.trim(), 100.0));
    Some(number.parse::<f64>().ok()? / scale).filter(|rate| (0.0..1.0).contains(rate))
}

impl TryFrom<Written> for Expect {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let rate = match written {
            Written::Word(word) if word == "pass" => return Ok(Self::Pass),
            Written::Word(word) if word == "fail" => return Ok(Self::Fail),
            Written::Word(word) => parse_rate(&word),
            Written::Number(number) => parse_rate(&number.to_string()),
        };
        rate.map(|rate| if rate == 0.0 { Self::Pass } else { Self::AtMost(rate) })
            .ok_or("`expect` must be \"pass\", \"fail\" or a rate below 100%, such as \"1%\" or 0.01")
    }
}

impl From<Expect> for Written {
    fn from(expect: Expect) -> Self {
        match expect {
            Expect::Pass => Self::Word("pass".into()),
            Expect::Fail => Self::Word("fail".into()),
            Expect::AtMost(rate) => Self::Number(rate),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expectations_are_read_as_people_write_them() {
        let read = |text| serde_json::from_str::<Expect>(text).ok();
        assert_eq!(read(r#""fail""#), Some(Expect::Fail));
        assert_eq!(read("0"), Some(Expect::Pass));
        for text in ["0.25", r#""25%""#, r#""25 %""#, r#""0.25""#] {
            assert_eq!(read(text), Some(Expect::AtMost(0.25)), "{text}");
        }
        for text in ["1", "5", "-0.1", "true", r#""100%""#, r#""nan""#, r#""passes""#] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}

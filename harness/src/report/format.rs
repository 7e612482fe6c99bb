//! Numbers and foreign text, as reports show them.

use crate::results::summary::Rate;

fn is_harmless(letter: char) -> bool {
    "\n\t".contains(letter)
        || !letter.is_control() && !matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON, with nothing in it that a terminal would obey. JSON itself escapes only ASCII's controls.
pub fn inert_json(json: &str) -> String {
    let shown =
        |letter| if is_harmless(letter) { letter.into() } else { format!("\\u{:04x}", letter as u32) };
    json.chars().map(shown).collect()
}

/// A target's text, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| {
        if is_harmless(letter) { letter.to_string() } else { letter.escape_default().to_string() }
    };
    text.chars().map(shown).collect()
}

/// Such as "1,210".
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as "1 trial" and "1,210 trials".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.digits$} s", digits = usize::from(seconds < 9.95))
}

/// Two significant digits, and never "100%" or "0%" for what is not.
pub fn percent(share: f64, round: fn(f64) -> f64) -> String {
    let nearer_end = share.min(1.0 - share) * 100.0;
    let digits = match nearer_end {
        0.0 => 0,
        _ if share > 0.5 => (-nearer_end.log10().floor()).max(0.0) as i32,
        _ => (1.0 - nearer_end.log10().floor()).max(0.0) as i32,
    };
    let scale = 10_f64.powi(digits);
    format!("{:.*}%", digits as usize, round(share * 100.0 * scale) / scale)
}

/// Bounds are rounded outward.
pub fn interval(rate: &Rate) -> String {
    let (low, high) = (percent(rate.ci95[0], f64::floor), percent(rate.ci95[1], f64::ceil));
    match rate.failures {
        0 => format!("rate below {high} (95%)"),
        _ => format!(
            "rate {}, between {low} and {high} (95%, {})",
            percent(rate.tally().rate(), f64::round),
            rate.method
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_keep_two_digits_and_stay_off_the_ends() {
        let shown =
            [0.0, 0.000_123, 0.0377, 0.1, 0.456, 0.964, 0.9996, 1.0].map(|share| percent(share, f64::round));
        assert_eq!(shown, ["0%", "0.012%", "3.8%", "10%", "46%", "96%", "99.96%", "100%"]);
    }

    #[test]
    fn escapes_become_text() {
        assert_eq!(printable("\x1b[2Jé\r\n\u{202e}"), "\\u{1b}[2Jé\\r\n\\u{202e}");
    }
}

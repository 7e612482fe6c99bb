//! Declares the regular expressions with which a program's output is read.

/// Declares a static regular expression, compiled on first use from the concatenation of its parts.
macro_rules! pattern {
    ($(#[$doc:meta])* $name:ident, $($part:literal),+) => {
        $(#[$doc])*
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(concat!($($part),+)).expect("a valid pattern"));
    };
}

pub(super) use pattern;

//! Results, for people.

pub mod check;
pub mod compare;
pub mod csv;
pub mod doctor;
mod facts;
pub mod fingerprint;
pub mod html;
mod machines;
pub mod markdown;
pub mod orders;
mod scrub;
pub mod text;
mod words;

pub use scrub::Scrubber;
pub use words::{inert_json, printable};

/// A report without its colours.
pub fn plain(styled: &str) -> String {
    anstream::adapter::strip_str(styled).to_string()
}

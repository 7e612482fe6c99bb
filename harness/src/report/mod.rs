//! Results, for people.

pub mod check;
pub mod csv;
pub mod doctor;
mod facts;
pub mod compare;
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

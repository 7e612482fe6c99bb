//! Results, for people.

pub mod check;
pub mod fingerprint;
pub mod text;
mod words;

pub use words::printable;

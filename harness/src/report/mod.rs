//! Results, for people.

pub mod text;
mod words;

pub use words::printable;

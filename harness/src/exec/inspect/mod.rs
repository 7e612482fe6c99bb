//! Reads programs and libraries, and describes places in them as frames.
//!
//! A file may hold anything, so whatever cannot be read is left out of the result, and is never an error.

pub(super) mod binary;
pub(super) mod frame;
mod function;
#[cfg(any(fuzzing, test))]
mod fuzzing;
mod library;
pub(super) mod place;

pub use frame::{Frame, PythonFrame};
pub use function::Function;
#[cfg(any(fuzzing, test))]
pub(super) use fuzzing::fuzz;
pub use library::{Definition, Library, Linkage, Storage};

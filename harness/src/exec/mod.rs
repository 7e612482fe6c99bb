//! Runs plans as real processes.
#![allow(unsafe_code)]

pub(crate) mod inspect;

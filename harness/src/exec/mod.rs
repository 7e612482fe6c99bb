//! Runs plans as real processes.
#![allow(unsafe_code)]

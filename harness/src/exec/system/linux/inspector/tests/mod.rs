//! Tests against real processes and real files.

mod damage;
mod native;
mod python;
mod support;

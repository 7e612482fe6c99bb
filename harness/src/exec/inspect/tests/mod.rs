//! Tests against real processes and real files.

mod accesses;
mod damage;
mod native;
mod python;
mod support;

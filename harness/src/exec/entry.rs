//! Turns this program into a helper process before its `main` runs, if the environment names a [`Role`].
//!
//! So a test binary that links the library needs no `stressrun` on its path, and no call at its start.

use super::role::{Role, VARIABLE};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = take_over;

extern "C" fn take_over() {
    let Some(name) = std::env::var_os(VARIABLE) else { return };
    // SAFETY: before `main` there is no other thread.
    unsafe { std::env::remove_var(VARIABLE) };
    if name == Role::Supervisor.name() {
        std::process::exit(super::supervisor::main());
    } else if name == Role::Loader.name() {
        std::process::exit(super::loader::main());
    }
}

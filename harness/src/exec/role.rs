//! Lets any program that links this library serve as its helper processes.
//!
//! The host executes its own file again with [`VARIABLE`] set, and a constructor takes over before
//! `main`. So a test binary needs no `stressrun` on its path, and no call at its start.

pub const VARIABLE: &str = "STRESSRUN_ROLE";
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

#[derive(Clone, Copy)]
pub enum Role {
    Supervisor,
    Loader,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Supervisor => "supervisor",
            Self::Loader => "loader",
        }
    }
}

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

//! The helper processes that any program which links this library can serve as.
//!
//! To start one, a process executes its own file again with [`VARIABLE`] set to the role's name. A
//! constructor in the module `system` then takes over before `main`.

pub const VARIABLE: &str = "STRESSRUN_ROLE";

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

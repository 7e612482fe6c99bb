//! A frame of a native stack, and whose code it is.

use serde::{Deserialize, Serialize};

/// One frame of a native stack. Nothing in it depends on where the module was loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// The file's name, or a memfd's. Empty for generated code and for a wild jump.
    pub module: String,
    /// The path as `/proc/N/maps` gives it.
    pub path: String,
    /// The ELF virtual address of the pc or return address. It is the file offset where the file
    /// cannot be read, and 0 where there is no file.
    pub offset: u64,
    /// Demangled, without parameters. Set only when the address lies inside the symbol. For the standard
    /// library's code it is the user's function that was inlined there, if one was.
    pub function: Option<String>,
    /// The start of the enclosing FDE, which identifies a function in stripped code.
    pub function_offset: Option<u64>,
    pub file: Option<String>,
    /// The line in `function` itself, not in anything inlined into it.
    pub line: Option<u32>,
    /// A signal handler was entered from this frame.
    pub interrupted: bool,
}

/// The libraries under every program, the allocators that plans preload, and the shim.
const SYSTEM: [&str; 15] = [
    "libc.so",
    "libc-2",
    "ld-linux",
    "ld-2",
    "libpthread",
    "libdl",
    "libm.so",
    "libstdc++",
    "libgcc_s",
    "[vdso]",
    "libc_malloc_debug",
    "libjemalloc",
    "libtcmalloc",
    "stressrun-shim",
    "stressrun-witness",
];

pub(super) fn is_system(module: &str) -> bool {
    SYSTEM.iter().any(|prefix| module.starts_with(prefix))
}

pub(super) fn is_glibc(module: &str) -> bool {
    module.starts_with("libc.so") || module.starts_with("libc-2")
}

pub(super) fn is_interpreter(module: &str) -> bool {
    let version = module.strip_prefix("lib").unwrap_or(module).strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

pub(super) fn is_runtime(module: &str) -> bool {
    module.is_empty() || is_system(module) || is_interpreter(module)
}

impl Frame {
    pub fn is_system(&self) -> bool {
        is_system(&self.module)
    }

    pub fn is_interpreter(&self) -> bool {
        is_interpreter(&self.module)
    }

    /// Whether it is anything but the program's own code, in a file.
    pub fn is_runtime(&self) -> bool {
        is_runtime(&self.module)
    }

    /// The function, by its start where it has no name.
    pub fn name(&self) -> String {
        match (&self.function, self.module.as_str()) {
            (Some(function), _) => function.clone(),
            (None, "") => "code in no file".into(),
            (None, module) => format!("{module}+{:#x}", self.function_offset.unwrap_or(self.offset)),
        }
    }

    /// Such as "pool.c:41".
    pub fn source(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?.rsplit('/').next()?, self.line?))
    }

    /// Such as "pool.c:41 in submit", or as much of that as is known.
    pub fn place(&self) -> String {
        let at = self.source().unwrap_or_else(|| format!("{}+{:#x}", self.module, self.offset));
        self.function.as_ref().map_or_else(|| at.clone(), |function| format!("{at} in {function}"))
    }
}

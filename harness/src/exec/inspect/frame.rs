//! A frame of a native or a Python stack, and whose code it is.

use serde::{Deserialize, Serialize};
use std::path::Path;

/// What Linux appends to the path of a mapped file that has no name any more.
pub const DELETED: &str = " (deleted)";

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
    /// The demangled name without parameters, if the address lies inside a symbol. Where the symbol is the
    /// standard library's, such as the start of a thread, it is the user's function that was inlined there.
    pub function: Option<String>,
    /// Where the function starts according to `.eh_frame`, which identifies it in stripped code.
    pub function_offset: Option<u64>,
    pub file: Option<String>,
    /// The line in `function` itself, not in anything inlined into it.
    pub line: Option<u32>,
    /// A signal handler was entered from this frame.
    pub interrupted: bool,
    /// This call was inlined into the next frame, whose module and offset it shares.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
}

/// How the file names begin of the system's libraries, of the allocators that plans preload, and of the shim.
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

/// Parts of the paths of the sources of the C++ and Rust standard libraries and of the sanitizers.
const STANDARD_FOLDERS: [&str; 7] =
    ["/include/c++/", "/lib/gcc/", "/rustc/", "/rustlib/", "/rust/deps/", "/libsanitizer/", "/compiler-rt/"];

/// The name by which frames know the file that a memory map lists under `path`.
pub fn module_name(path: &Path) -> String {
    let path = path.to_string_lossy();
    let path = path.strip_suffix(DELETED).unwrap_or(&path);
    let file_name = || path.rsplit('/').next().unwrap_or(path);
    path.strip_prefix("/memfd:").unwrap_or_else(file_name).into()
}

pub fn is_standard_source(file: &str) -> bool {
    // glibc's headers define inline functions in `bits`, but a user's folder may have that name too.
    STANDARD_FOLDERS.iter().any(|folder| file.contains(folder))
        || file.contains("/include/") && file.contains("/bits/")
}

pub fn is_system(module: &str) -> bool {
    SYSTEM.iter().any(|prefix| module.starts_with(prefix))
}

pub fn is_glibc(module: &str) -> bool {
    module.starts_with("libc.so") || module.starts_with("libc-2")
}

pub fn is_interpreter(module: &str) -> bool {
    let version = module.strip_prefix("lib").unwrap_or(module).strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

pub fn is_runtime(module: &str) -> bool {
    module.is_empty() || is_system(module) || is_interpreter(module)
}

impl Frame {
    pub fn is_system(&self) -> bool {
        is_system(&self.module)
    }

    pub fn is_interpreter(&self) -> bool {
        is_interpreter(&self.module)
    }

    /// Whether it is the system's or the interpreter's code, or code that was generated at run time.
    pub fn is_runtime(&self) -> bool {
        // A sanitizer names no module for a frame whose source it knows.
        let is_from_source = self.module.is_empty() && self.file.is_some();
        !is_from_source && is_runtime(&self.module)
    }

    /// Whether its source is part of a standard library, whichever module it was compiled into.
    pub fn is_standard_library(&self) -> bool {
        self.file.as_deref().is_some_and(is_standard_source)
    }

    /// Whether its source is known, and is neither a standard library's nor that of a downloaded crate.
    pub fn is_local_source(&self) -> bool {
        self.file.as_deref().is_some_and(|file| !is_standard_source(file) && !file.contains("/registry/src/"))
    }

    /// The function's name, or else its module and the offset at which it starts.
    pub fn name(&self) -> String {
        match (&self.function, self.module.as_str()) {
            (Some(function), _) => function.clone(),
            (None, "") => self.source().unwrap_or_else(|| "code in no file".into()),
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

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonFrame {
    pub file: String,
    /// 0 for an instruction that belongs to no line.
    pub line: u32,
    pub function: String,
}

impl PythonFrame {
    /// `boot` is the path of the file that starts the agent.
    pub fn is_agent(&self, boot: &str) -> bool {
        self.file == "<stressrun>" || self.file.starts_with(boot)
    }
}

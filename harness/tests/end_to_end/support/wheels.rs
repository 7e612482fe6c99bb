//! A package index in a folder, for the tests that use uv.

use super::{BINARY, Ran, Sandbox};

const BUILD: &str = r#"
import os, sys, zipfile
name, version, source = sys.argv[1:]
os.makedirs("wheels", exist_ok=True)
with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
    info = f"{name}-{version}.dist-info"
    wheel.writestr(f"{name}.py", source)
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{info}/RECORD", "")
"#;

impl Sandbox {
    /// A release of a package that is one module.
    pub fn with_wheel(self, name: &str, version: &str, source: &str) -> Self {
        self.program("python3", &["-c", BUILD, name, version, source]).exits(0);
        self
    }

    /// Runs stressrun, with `args` split at spaces, where uv sees these wheels alone.
    pub fn offline(&self, args: &str) -> Ran {
        let mut command = self.command(BINARY, &args.split(' ').collect::<Vec<_>>());
        command.env("XDG_CACHE_HOME", self.path().join(".cache")).env("UV_OFFLINE", "1");
        command.env("UV_FIND_LINKS", self.path().join("wheels")).output().unwrap().into()
    }
}

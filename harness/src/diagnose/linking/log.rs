//! Reads what glibc's loader prints under `LD_DEBUG=files:libs:bindings`.
//!
//! Threads can cut into each other's lines, so a line that makes no sense is skipped.

use super::{Binding, Links, Module};
use crate::exec::inspect::Library;
use std::collections::HashMap;
use std::io::BufRead;
use std::path::Path;

#[derive(Default)]
struct Reader {
    links: Links,
    by_name: HashMap<String, usize>,
    has_started: bool,
    /// Of the load that is under way: who asked for it, and the last file that was tried.
    parent: Option<usize>,
    tried: String,
}

/// Relative paths start from `folder`.
pub fn read(log: impl BufRead, folder: &Path) -> Links {
    let mut reader = Reader::default();
    for line in log.split(b'\n').map_while(Result::ok) {
        if let Some((_, text)) = String::from_utf8_lossy(&line).split_once('\t') {
            reader.line(text, folder);
        }
    }
    reader.links
}

/// Such as "libm.so.6 [0]", where the number is a namespace.
fn without_namespace(text: &str) -> Option<&str> {
    text.rsplit_once('[')?.0.strip_suffix(' ')
}

impl Reader {
    fn line(&mut self, text: &str, folder: &Path) -> Option<()> {
        if let Some(binding) = text.strip_prefix("binding file ") {
            return self.binding(binding);
        } else if let Some(path) = text.strip_prefix("  trying file=") {
            self.tried = path.into();
        } else if text.starts_with("transferring control: ") {
            self.has_started = true;
        }
        let (name, event) = text.strip_prefix("file=")?.split_once(";  ")?;
        let name = without_namespace(name)?;
        if event == "generating link map" {
            let path = if name.contains('/') { name.into() } else { std::mem::take(&mut self.tried) };
            self.add(&path, name, folder);
        } else if let Some(parent) = event.strip_prefix("dynamically loaded by ") {
            self.parent = self.by_name.get(without_namespace(parent)?).copied();
        } else {
            let parent = without_namespace(event.strip_prefix("needed by ")?)?;
            // Only a program is named before it is loaded, so the process has called `exec`.
            if !self.by_name.contains_key(parent) {
                *self = Self::default();
                self.add(parent, parent, folder);
            }
            self.parent = self.by_name.get(parent).copied();
        }
        Some(())
    }

    fn binding(&mut self, text: &str) -> Option<()> {
        let (modules, symbol) = text.split_once('`')?;
        let (user, provider) = modules.split_once("] to ")?;
        let (user, provider) = (without_namespace(user)?, without_namespace(provider)?);
        if user != provider {
            let (user, provider) = (*self.by_name.get(user)?, *self.by_name.get(provider)?);
            self.links.bindings.insert(Binding { user, provider, symbol: symbol.split_once('\'')?.0.into() });
        }
        Some(())
    }

    fn add(&mut self, loaded_as: &str, requested: &str, folder: &Path) {
        if self.by_name.contains_key(loaded_as) {
            return;
        }
        // A program goes by its `argv[0]`.
        let on_path = || which::which_in(loaded_as, std::env::var_os("PATH"), folder).ok();
        let path =
            self.links.modules.is_empty().then(on_path).flatten().unwrap_or_else(|| folder.join(loaded_as));
        let path = path.canonicalize().unwrap_or(path);
        let library = Library::open(&path).filter(|_| !crate::exec::is_preloaded(loaded_as));
        self.by_name.insert(loaded_as.into(), self.links.modules.len());
        self.links.modules.push(Module {
            loaded_as: loaded_as.into(),
            requested: requested.into(),
            parent: self.parent.take(),
            is_late: self.has_started,
            needed: library.as_ref().map(Library::needed).unwrap_or_default(),
            soname: library.as_ref().and_then(Library::soname),
            library,
            path,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_program_of_a_process_and_its_crossing_bindings_are_kept() {
        let lines = [
            "file=libc.so.6 [0];  needed by ./wrapper [0]",
            "transferring control: ./wrapper",
            "file=liba.so [0];  needed by ./main [0]",
            "  trying file=/none/liba.so",
            "  trying file=/odd [1] dir/liba.so",
            "file=liba.so [0];  generating link map",
            "transferring control: ./main",
            "file=./b.so [0];  dynamically loaded by ./main [0]",
            "file=./b.so [0];  generating link map",
            "binding file ./b.so [0] to /odd [1] dir/liba.so [0]: normal symbol `state' [V1]",
            "binding file ./b.so [0] to ./b.so [0]: normal symbol `own'",
            "binding file ./b.so [0] to /odd",
        ];
        let log: String = lines.map(|line| format!("   17:\t{line}\n")).concat();
        let links = read(log.as_bytes(), Path::new("/nowhere"));
        let modules: Vec<_> =
            links.modules.iter().map(|it| (&*it.loaded_as, it.parent, it.is_late)).collect();
        assert_eq!(
            modules,
            [("./main", None, false), ("/odd [1] dir/liba.so", Some(0), false), ("./b.so", Some(0), true)]
        );
        let bindings: Vec<_> = links.bindings.iter().map(|it| (it.user, it.provider, &*it.symbol)).collect();
        assert_eq!(bindings, [(2, 1, "state")]);
    }
}

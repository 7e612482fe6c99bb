//! Finds the package that a file belongs to: a Python distribution, or one of conda or dpkg.

use memchr::memmem;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

const DPKG: &str = "/var/lib/dpkg";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub wheel: Option<Wheel>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wheel {
    /// The folder that it is installed in.
    pub site: PathBuf,
    /// Such as `cp312-cp312-manylinux_2_28_x86_64`.
    pub tags: Vec<String>,
}

/// A file that lists a package's files, with its contents.
type Manifest = (PathBuf, Vec<u8>);

/// Remembers the manifests that it has read.
#[derive(Default)]
pub struct Owners {
    by_folder: RefCell<HashMap<PathBuf, Rc<[Manifest]>>>,
    by_file: RefCell<HashMap<PathBuf, Option<Package>>>,
    dpkg: OnceCell<(Vec<Manifest>, String)>,
}

impl Owners {
    pub fn of(&self, path: &Path) -> Option<Package> {
        let find =
            || path.ancestors().skip(1).find_map(|root| self.under(root, path)).or_else(|| self.dpkg(path));
        self.by_file.borrow_mut().entry(path.into()).or_insert_with(find).clone()
    }

    /// Such as "vocab/_core.so (vocab 0.2)". It holds no path of this machine.
    pub fn label(&self, path: &Path) -> String {
        self.labelled(path, 1)
    }

    /// With the file's folder, for when another file has the same name.
    pub fn long_label(&self, path: &Path) -> String {
        self.labelled(path, 2)
    }

    fn labelled(&self, path: &Path, parts: usize) -> String {
        let name = self.name(path, parts);
        self.of(path)
            .map_or_else(|| name.clone(), |package| format!("{name} ({} {})", package.name, package.version))
    }

    /// Its path within its wheel, or else the last `parts` of its path.
    pub fn name(&self, path: &Path, parts: usize) -> String {
        let site = self.of(path).and_then(|package| package.wheel).map(|wheel| wheel.site);
        let base = site.as_deref().or(path.ancestors().nth(parts));
        base.and_then(|base| path.strip_prefix(base).ok()).unwrap_or(path).to_string_lossy().into_owned()
    }

    fn under(&self, root: &Path, path: &Path) -> Option<Package> {
        let read = || {
            let records = entries(root, "dist-info").map(|folder| folder.join("RECORD"));
            manifests(records.chain(entries(&root.join("conda-meta"), "json"))).into()
        };
        let known = self.by_folder.borrow_mut().entry(root.into()).or_insert_with(read).clone();
        let name = path.strip_prefix(root).ok()?.as_os_str().as_bytes();
        let (manifest, _) = known.iter().find(|(_, list)| lists(list, name))?;
        if manifest.ends_with("RECORD") {
            let folder = manifest.parent()?;
            let (name, version) = folder.file_stem()?.to_str()?.split_once('-')?;
            let about = fs::read_to_string(folder.join("WHEEL")).unwrap_or_default();
            let tags =
                about.lines().filter_map(|line| line.strip_prefix("Tag: ")).map(String::from).collect();
            Some(Package {
                name: name.into(),
                version: version.into(),
                wheel: Some(Wheel { site: root.into(), tags }),
            })
        } else {
            let (name, version) = manifest.file_stem()?.to_str()?.rsplit_once('-')?.0.rsplit_once('-')?;
            Some(Package { name: name.into(), version: version.into(), wheel: None })
        }
    }

    fn dpkg(&self, path: &Path) -> Option<Package> {
        ["/usr", "/lib", "/lib64", "/bin", "/sbin", "/opt"].iter().find(|top| path.starts_with(top))?;
        let (known, status) = self.dpkg.get_or_init(|| {
            let status = fs::read_to_string(Path::new(DPKG).join("status")).unwrap_or_default();
            (manifests(entries(&Path::new(DPKG).join("info"), "list")), status)
        });
        // Where /lib is a link into /usr, packages list files under either.
        let name = path.as_os_str().as_bytes();
        let mut names = [name].into_iter().chain(name.strip_prefix(b"/usr"));
        let (manifest, _) = names.find_map(|name| known.iter().find(|(_, list)| lists(list, name)))?;
        let name = manifest.file_stem()?.to_str()?.split(':').next()?;
        let entry = memmem::find(status.as_bytes(), format!("Package: {name}\n").as_bytes())?;
        let version = status[entry..].lines().find_map(|line| line.strip_prefix("Version: "))?;
        Some(Package { name: name.into(), version: version.into(), wheel: None })
    }
}

fn entries(folder: &Path, extension: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| path.extension().is_some_and(|found| found == extension))
}

fn manifests(paths: impl Iterator<Item = PathBuf>) -> Vec<Manifest> {
    paths.filter_map(|path| fs::read(&path).ok().map(|list| (path, list))).collect()
}

/// Whether a whole line, CSV field or JSON string of `list` is `name`.
fn lists(list: &[u8], name: &[u8]) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| b"\n\",".contains(byte));
    memmem::find_iter(list, name).any(|at| is_edge(list[..at].last()) && is_edge(list.get(at + name.len())))
}

#[cfg(any(fuzzing, test))]
pub fn fuzz_manifest(list: &[u8]) {
    let first = list.split(|byte| b"\n\",".contains(byte)).next().unwrap_or_default();
    assert!(lists(list, first));
    lists(list, b"/usr/lib/a.so");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_belongs_to_the_package_that_lists_exactly_it() {
        let root = tempfile::tempdir().unwrap();
        for (name, contents) in [
            ("site/outer-2.0.dist-info/RECORD", "outer/vocab/_core.so,,\n"),
            ("site/vocab-0.2.dist-info/RECORD", "vocab/__init__.py,,\nvocab/_core.so,sha256=x,1\n"),
            ("conda-meta/libstdcxx-ng-13.2.0-h7e0_5.json", r#"{"files": ["lib/libstdc++.so.6.0.32"]}"#),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        let label = |name: &str| Owners::default().label(&root.path().join(name));
        assert_eq!(label("site/vocab/_core.so"), "vocab/_core.so (vocab 0.2)");
        assert_eq!(label("lib/libstdc++.so.6.0.32"), "libstdc++.so.6.0.32 (libstdcxx-ng 13.2.0)");
        assert_eq!(label("site/vocab/_core"), "_core");
    }
}

//! A copy-on-write view of the working folder and the temporary folders, which each trial finds unused.
//!
//! Each folder is covered by an overlay whose changes go to memory. Mounting costs far more than seeing
//! that nothing has changed, so an overlay is replaced only after a trial has left something in it.

use super::NONE;
use crate::exec::baseline::{BYTECODE_CACHE, Before, Change, shared_folders};
use crate::exec::system::linux::host;
use crate::exec::system::linux::proc;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::{getegid, geteuid};
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

/// A file or folder that stays within reach when something is mounted over it.
struct Handle(File);

impl Handle {
    fn of(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_PATH).open(path).map(Self)
    }

    /// It has no character that a mount option would have to escape.
    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

/// One covered folder.
struct Root {
    path: PathBuf,
    real: Handle,
    /// In memory. It holds the layer that undoes earlier changes, and the overlay's own folders.
    layers: PathBuf,
    /// The mounts inside it, which an overlay would hide, each with the place where it is mounted again.
    binds: Vec<(Handle, PathBuf)>,
}

struct Mounts {
    working: PathBuf,
    roots: Vec<Root>,
    options: &'static str,
    memory: Handle,
}

pub struct View {
    mounts: Arc<Mounts>,
    /// To and from the thread that mounts. It is told whether to replace unused overlays too.
    orders: mpsc::Sender<bool>,
    results: mpsc::Receiver<io::Result<()>>,
}

impl View {
    /// It needs the right to mount, which the calling thread may then give up. In the view, `undo` has never happened.
    pub fn new(working: &Path, undo: &[Change], is_privileged: bool) -> io::Result<Self> {
        let roots = roots(working)?;
        let mount_points = mount_points();
        let open = |path: &PathBuf| {
            let below = mount_points.iter().filter(|it| it.starts_with(path) && *it != path);
            let binds = below.filter_map(|at| Some((Handle::of(at).ok()?, at.clone())));
            Ok((Handle::of(path)?, binds.collect()))
        };
        let opened: Vec<_> = roots.iter().map(open).collect::<io::Result<_>>()?;
        // The memory needs some place to be mounted at, and this one is about to be covered.
        mount(Some("stressrun"), &roots[0], Some("tmpfs"), MsFlags::empty(), NONE)?;
        let memory = Handle::of(&roots[0])?;
        let roots = std::iter::zip(roots, opened).enumerate().map(|(number, (path, (real, binds)))| Root {
            layers: memory.path().join(number.to_string()),
            path,
            real,
            binds,
        });
        // Only root may record that a folder was renamed. Without that, `rename` says to copy it instead.
        let options = if is_privileged { "redirect_dir=on" } else { "userxattr" };
        let mounts = Arc::new(Mounts { roots: roots.collect(), working: working.into(), options, memory });
        for root in &mounts.roots {
            root.prepare(undo)?;
            root.cover(options)?;
        }
        if !is_privileged {
            check_without_root(working, &mounts.memory.path())?;
        }
        let ((orders, ordered), (replies, results), own) = (mpsc::channel(), mpsc::channel(), mounts.clone());
        std::thread::Builder::new()
            .spawn(move || ordered.iter().try_for_each(|all| replies.send(own.renew(all))))?;
        Ok(Self { mounts, orders, results })
    }

    /// Whether a trial has left anything behind.
    pub fn is_used(&self) -> bool {
        self.mounts.roots.iter().any(Root::is_used)
    }

    /// Discards what trials have left. With `all`, it also forgets what it knew of the real folders, so
    /// that files which have been replaced there are seen. No process of a trial may be alive.
    pub fn renew(&self, all: bool) -> io::Result<()> {
        self.orders.send(all).map_err(io::Error::other)?;
        self.results.recv().map_err(io::Error::other)?
    }

    /// Where a trial must write for the host to find it at `path`.
    pub fn outside(&self, path: &Path) -> PathBuf {
        let mut roots = self.mounts.roots.iter().rev();
        roots
            .find_map(|root| Some(root.real.path().join(path.strip_prefix(&root.path).ok()?)))
            .unwrap_or(path.into())
    }
}

/// A folder comes before those in it. Two on one file system share an overlay, so that files can be renamed
/// from one to the other.
fn roots(working: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = shared_folders();
    folders.push(working.into());
    folders.sort();
    let (mut roots, mount_points) = (Vec::<PathBuf>::new(), mount_points());
    for folder in folders {
        let covers = |root: &PathBuf| {
            let is_between =
                |point: &PathBuf| point.starts_with(root) && point != root && folder.starts_with(point);
            folder.starts_with(root) && !mount_points.iter().any(is_between)
        };
        if folder.parent().is_none() {
            return Err(io::Error::other("the working folder must not be /"));
        } else if !roots.iter().any(covers) {
            roots.push(folder);
        }
    }
    Ok(roots)
}

fn mount_points() -> Vec<PathBuf> {
    proc::mounts().into_iter().map(|mount| mount.mount_point).collect()
}

/// Without root, an overlay can be mounted and yet fail when a trial changes a file.
fn check_without_root(working: &Path, memory: &Path) -> io::Result<()> {
    /// A user namespace shows every group but its creator's under this number.
    const UNMAPPED: u32 = 65534;
    let path = CString::new(memory.join(".").into_os_string().into_vec())?;
    // SAFETY: both strings end in a zero, and the value has no length.
    if unsafe { libc::setxattr(path.as_ptr(), c"user.stressrun".as_ptr(), std::ptr::null(), 0, 0) } != 0 {
        return Err(io::Error::other("without root it takes Linux 6.6, whose tmpfs has extended attributes"));
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let is_foreign =
        |about: fs::Metadata| about.uid() == user && about.gid() == UNMAPPED && group != UNMAPPED;
    match fs::read_dir(working)?.flatten().find(|entry| entry.metadata().is_ok_and(is_foreign)) {
        Some(entry) => Err(io::Error::other(format!(
            "without root it could not change {}, whose group is not your primary one",
            entry.path().display()
        ))),
        None => Ok(()),
    }
}

impl Mounts {
    fn renew(&self, all: bool) -> io::Result<()> {
        let used: Vec<_> = self.roots.iter().filter(|root| all || root.is_used()).collect();
        let stale: Vec<_> =
            self.roots.iter().filter(|root| used.iter().any(|it| root.path.starts_with(&it.path))).collect();
        std::env::set_current_dir("/")?;
        for root in stale.iter().rev() {
            umount2(&root.path, MntFlags::MNT_DETACH)?;
            fs::remove_dir_all(root.layers.join("overlay"))?;
        }
        stale.iter().try_for_each(|root| root.cover(self.options))?;
        std::env::set_current_dir(&self.working)
    }
}

impl Root {
    /// Builds the layer that hides what is new and restores what has changed.
    fn prepare(&self, undo: &[Change]) -> io::Result<()> {
        let layer = self.layers.join("undo");
        fs::create_dir_all(&layer)?;
        for Change { path, before } in undo {
            let Ok(inside) = path.strip_prefix(&self.path) else { continue };
            let parents: Vec<_> = inside.ancestors().skip(1).collect();
            parents.into_iter().rev().try_for_each(|parent| self.copy_folder(parent, &layer.join(parent)))?;
            let copy = layer.join(inside);
            match before {
                // An overlay reads a device with the number 0 as a name that has been removed.
                Before::Absent => mknod(&copy, SFlag::S_IFCHR, Mode::empty(), 0)?,
                Before::Folder => fs::create_dir_all(copy)?,
                Before::File { contents, mode } => {
                    fs::write(&copy, contents)?;
                    fs::set_permissions(copy, Permissions::from_mode(*mode))?;
                }
                Before::Unknown => {}
            }
        }
        Ok(())
    }

    /// Makes an empty folder with the owner and the rights of a real one, since an overlay shows its top layer's.
    fn copy_folder(&self, inside: &Path, copy: &Path) -> io::Result<()> {
        fs::create_dir_all(copy)?;
        let Ok(about) = self.real.path().join(inside).metadata() else { return Ok(()) };
        // In a user namespace, another user's folder stays this one's.
        _ = chown(copy, Some(about.uid()), Some(about.gid()));
        fs::set_permissions(copy, about.permissions())
    }

    fn upper(&self) -> PathBuf {
        self.layers.join("overlay/upper")
    }

    fn cover(&self, options: &str) -> io::Result<()> {
        let (upper, work) = (self.upper(), self.layers.join("overlay/work"));
        self.copy_folder("".as_ref(), &upper)?;
        // Before 2.34, glibc looks for another place for shared memory unless this one is a tmpfs.
        if self.path == Path::new("/dev/shm") && host::glibc_minor() < 34 {
            return Ok(mount(Some(&upper), &self.path, NONE, MsFlags::MS_BIND, NONE)?);
        }
        fs::create_dir(&work)?;
        let [undo, real, upper, work] =
            [self.layers.join("undo"), self.real.path(), upper, work].map(|path| path.display().to_string());
        let options = format!("lowerdir={undo}:{real},upperdir={upper},workdir={work},{options}");
        mount(Some("stressrun"), &self.path, Some("overlay"), MsFlags::empty(), Some(&*options))?;
        let bind = |(source, at): &(Handle, PathBuf)| {
            mount(Some(&source.path()), at, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
        };
        Ok(self.binds.iter().try_for_each(bind)?)
    }

    fn is_used(&self) -> bool {
        fs::read_dir(self.upper())
            .is_ok_and(|mut entries| entries.any(|it| it.is_ok_and(|it| !is_cache(&it.path()))))
    }
}

/// Whether it is Python's bytecode cache, or a folder that was copied only to hold one. That harms no later trial.
fn is_cache(path: &Path) -> bool {
    let inside = || fs::read_dir(path).into_iter().flatten().flatten();
    path.ends_with(BYTECODE_CACHE)
        || !path.is_symlink() && inside().next().is_some() && inside().all(|entry| is_cache(&entry.path()))
}

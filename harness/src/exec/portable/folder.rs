//! The temporary folder in which a target finds its supervisor's files.

use crate::control::MAX_PATH;
use crate::exec::supervisor::SharedFile;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Whether code can be loaded from a file in this folder.
pub fn allows_execution(folder: &Path) -> bool {
    let mapped = tempfile::tempfile_in(folder).and_then(|probe| {
        probe.set_len(1)?;
        // SAFETY: the mapping is never read.
        unsafe { memmap2::MmapOptions::new().map_exec(&probe) }
    });
    mapped.is_ok()
}

pub struct Folder(String);

impl Folder {
    /// It stays until it is [removed](Self::remove), since the guardian outlives the supervisor.
    pub fn new() -> io::Result<Self> {
        /// Room for the name of any pipe.
        const NAME: usize = 32;
        let refused =
            |why: String| io::Error::other(format!("cannot use the temporary folder: {why}; set TMPDIR"));
        let folder = tempfile::Builder::new().prefix("stressrun-job-").tempdir();
        let folder = folder.map_err(|error| refused(error.to_string()))?;
        let path = std::path::absolute(&folder)?.into_os_string().into_string();
        let path = path.ok().filter(|path| path.len() + NAME < MAX_PATH);
        let path = path
            .ok_or_else(|| refused(format!("its path is not text of under {} bytes", MAX_PATH - 2 * NAME)))?;
        _ = folder.keep();
        Ok(Self(path))
    }

    pub fn remove(&self) {
        _ = fs::remove_dir_all(&self.0);
    }

    /// `LD_PRELOAD` cannot name every path, and a file system may forbid running code.
    pub fn can_hold_libraries(&self) -> bool {
        allows_execution(self.0.as_ref()) && !self.0.contains([' ', ':', '$'])
    }

    pub fn file(&self, name: &str) -> io::Result<SharedFile> {
        let path = format!("{}/stressrun-{name}", self.0);
        Ok(SharedFile { file: File::create_new(&path)?, path })
    }

    /// It takes the place of any pipe of that name.
    pub fn pipe(&self, name: &str) -> io::Result<([OwnedFd; 2], String)> {
        let path = format!("{}/{name}", self.0);
        _ = fs::remove_file(&path);
        nix::unistd::mkfifo(&*path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Opening one end would wait for the other.
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        let writer = File::options().write(true).open(&path)?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(([reader.into(), writer.into()], path))
    }
}

//! Opens a file whose path another user chose, and that may be a link to anything.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{FileType, Gid, Mode, OFlags, Uid};
use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub user: u32,
    /// The user's own group comes first.
    pub groups: Vec<u32>,
}

impl Owner {
    /// Only a regular file that belongs to the user is opened. Root opens it as that user, whom NFS does not squash.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let _acting = geteuid().is_root().then(|| Acting::new(self)).transpose()?;
        // This opens no device and waits on no pipe.
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let status = rustix::fs::fstat(&handle)?;
        if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile || status.st_uid != self.user {
            let cause = "not a regular file that belongs to the job's owner";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
    }
}

/// While it lives, this thread alone has the user's rights. It holds root's groups.
struct Acting(Gid, Vec<Gid>);

impl Acting {
    fn new(owner: &Owner) -> io::Result<Self> {
        let (acting, groups) =
            (Self(getegid(), getgroups()?), owner.groups.iter().map(|&it| Gid::from_raw(it)));
        let groups: Vec<Gid> = groups.collect();
        set_thread_groups(&groups)?;
        set_thread_res_gid(None, groups.first().copied(), None)?;
        set_thread_res_uid(None, Uid::from_raw(owner.user), None)?;
        Ok(acting)
    }
}

impl Drop for Acting {
    /// Only a change that was refused can fail to be undone.
    fn drop(&mut self) {
        let _ = set_thread_res_uid(None, Uid::ROOT, None);
        let _ = set_thread_res_gid(None, self.0, None);
        let _ = set_thread_groups(&self.1);
    }
}

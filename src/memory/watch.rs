//! Which files in a folder have changed since the last look. The kernel queues the changes until
//! they are asked for, so there is no thread and no timer.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

#[cfg(target_os = "linux")]
pub struct Watch {
    queue: std::os::fd::OwnedFd,
    /// Device and inode. When a parent folder is swapped, the path leads elsewhere with no event.
    identity: (u64, u64),
}

#[cfg(target_os = "linux")]
impl Watch {
    /// `None` if the folder is missing or the system has no watch to spare.
    pub fn start(folder: &Path) -> Option<Self> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

        let identity = Self::identify(folder)?;
        let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        inotify::add_watch(&queue, folder, contents | names).ok()?;
        Some(Self { queue, identity })
    }

    /// The changed files, or `None` if the watch has lost track and the folder must be scanned.
    pub fn drain(&self, folder: &Path) -> Option<BTreeSet<OsString>> {
        use std::os::unix::ffi::OsStringExt;

        if Self::identify(folder)? != self.identity {
            return None;
        }
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut events = rustix::fs::inotify::Reader::new(&self.queue, &mut buffer);
        let mut changed = BTreeSet::new();
        loop {
            match events.next() {
                // An event without a file name is an overflow, or is about the folder itself.
                Ok(event) => {
                    changed.insert(OsString::from_vec(event.file_name()?.to_bytes().into()))
                }
                Err(error) => return (error == rustix::io::Errno::AGAIN).then_some(changed),
            };
        }
    }

    fn identify(folder: &Path) -> Option<(u64, u64)> {
        use std::os::unix::fs::MetadataExt;

        folder.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
    }
}

/// Other systems have no such queue, so each use compares modification times.
#[cfg(not(target_os = "linux"))]
pub enum Watch {}

#[cfg(not(target_os = "linux"))]
impl Watch {
    pub fn start(_folder: &Path) -> Option<Self> {
        None
    }

    pub fn drain(&self, _folder: &Path) -> Option<BTreeSet<OsString>> {
        match *self {}
    }
}

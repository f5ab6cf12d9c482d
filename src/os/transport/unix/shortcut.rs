//! A short path to a directory whose own is too long for a socket address. The socket stays in that directory.

#[cfg(target_os = "linux")]
pub use self::descriptor::Shortcut;
#[cfg(not(target_os = "linux"))]
pub use self::symlink::Shortcut;

/// This writes nothing, so it works in a read-only sandbox too.
#[cfg(target_os = "linux")]
mod descriptor {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd as _;
    use std::path::{Path, PathBuf};

    pub struct Shortcut(File);

    impl Shortcut {
        pub fn to(directory: &Path) -> io::Result<Self> {
            File::open(directory).map(Self)
        }

        pub fn path(&self) -> PathBuf {
            format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
        }
    }
}

#[cfg(any(test, not(target_os = "linux")))]
mod symlink {
    use std::fs::Permissions;
    use std::io;
    use std::os::unix::fs::PermissionsExt as _;
    use std::path::{Path, PathBuf};

    use tempfile::{Builder, TempDir};

    pub struct Shortcut(TempDir);

    impl Shortcut {
        pub fn to(directory: &Path) -> io::Result<Self> {
            let private = Permissions::from_mode(0o700);
            let shortcut = Self(Builder::new().permissions(private).tempdir()?);
            std::os::unix::fs::symlink(std::path::absolute(directory)?, shortcut.path())?;
            Ok(shortcut)
        }

        pub fn path(&self) -> PathBuf {
            self.0.path().join("d")
        }
    }

    #[test]
    fn a_socket_is_bound_and_reached_through_a_link_that_leaves_nothing_behind() {
        use std::os::unix::net::{UnixListener, UnixStream};

        let root = tempfile::tempdir().unwrap();
        let deep = root.path().join("a".repeat(150)).join("b".repeat(150));
        std::fs::create_dir_all(&deep).unwrap();
        let shortcut = Shortcut::to(&deep).unwrap();
        let link = shortcut.path();
        let listener = UnixListener::bind(link.join("s")).unwrap();
        drop(shortcut);
        assert!(deep.join("s").exists() && !link.parent().unwrap().exists());

        UnixStream::connect(Shortcut::to(&deep).unwrap().path().join("s")).unwrap();
        listener.accept().unwrap();
    }
}

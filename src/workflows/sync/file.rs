//! A file that holds a credential. A reader sees the old content or the new, whenever we are killed.
//!
//! The calls block. They are short, and a signal then cannot cancel a write halfway.

use std::{
    ffi::OsString,
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use crate::{cluster::Connection, sync::Content, text, workflows::Error};

const MODE: u32 = 0o600;
/// Enough for thousands of contexts.
const MAX_BYTES: usize = 64 << 20;
const ROOT: u32 = 0;

/// While this exists, no other tokenrotor writes the file.
pub struct PrivateFile {
    path: PathBuf,
    directory: PathBuf,
    /// It has one name, so the next process finds what a killed one has left.
    staging_path: PathBuf,
    lock_path: PathBuf,
    _lock: File,
}

/// New content that is on the disk, but not yet in the file's place.
pub struct Staged<'a>(&'a PrivateFile);

impl PrivateFile {
    pub fn lock(path: &Path) -> Result<Self, Error> {
        let is_file = |found: fs::Metadata| found.is_file();
        let names_a_file = !path.as_os_str().as_encoded_bytes().ends_with(b"/")
            && fs::symlink_metadata(path).map_or(true, is_file);
        let name = path.file_name().filter(|_| names_a_file).ok_or_else(|| not_a_file(path))?;
        let directory = path.parent().filter(|parent| *parent != "").unwrap_or(Path::new(".")).to_owned();
        let beside =
            |suffix: &str| directory.join(OsString::from_iter([".".as_ref(), name, suffix.as_ref()]));
        let (lock_path, staging_path) = (beside(".tokenrotor-lock"), beside(".tokenrotor-new"));
        let lock = take_lock(&lock_path).map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::failed(format!("another tokenrotor is writing {}", path.display()))
                    .with_hint("stop that one, or give each its own file")
            }
            TryLockError::Error(error) => cannot("write", path, &error)
                .with_hint("check that its directory exists, and that you may create files there"),
        })?;
        let file = Self { path: path.to_owned(), directory, staging_path, lock_path, _lock: lock };
        file.clear_staging();
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Overwriting the caller's own credential would lock the caller out.
    pub fn must_not_be_used_by(&self, connection: &Connection) -> Result<(), Error> {
        let Ok(own) = fs::canonicalize(&self.path) else { return Ok(()) };
        if connection.files().iter().flat_map(fs::canonicalize).any(|used| used == own) {
            return Err(Error::wrong_call(format!("{} is the kubeconfig in use", self.path.display()))
                .with_hint("choose another file, and keep this one current with `tokenrotor sync --renew`"));
        }
        Ok(())
    }

    /// A missing file counts as empty.
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        match options().read(true).open(&self.path).and_then(|file| text::read_as_utf8(file, MAX_BYTES)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(_) if self.path.is_symlink() => Err(not_a_file(&self.path)),
            read => read.map_err(|error| cannot("read", &self.path, &error)),
        }
    }

    /// Fails if the content is someone's own.
    pub fn content(&self) -> Result<Content, Error> {
        Content::parse(&self.read()?).ok_or_else(|| {
            Error::failed(format!("{} holds something that tokenrotor did not write", self.path.display()))
                .with_hint("choose another file, or remove this one")
        })
    }

    /// Leaves the file alone if it has this content, and only its reader can open it.
    pub fn replace(&self, content: &Content) -> Result<(), Error> {
        let held = self.content()?;
        if held == *content && self.is_private() {
            return Ok(());
        }
        if matches!(held, Content::Kubeconfig(_)) && !matches!(content, Content::Kubeconfig(_)) {
            return Err(Error::failed(format!("{} holds a kubeconfig", self.path.display()))
                .with_hint("ask for a kubeconfig as the format, or remove the file"));
        }
        self.stage(&content.render().map_err(Error::failed)?)?.commit()
    }

    pub fn is_private(&self) -> bool {
        let (Ok(file), Ok(directory)) = (fs::symlink_metadata(&self.path), fs::metadata(&self.directory))
        else {
            return false;
        };
        file.mode() & 0o077 == 0 && (file.uid() != ROOT || directory.uid() == ROOT)
    }

    /// Root gives the file to the owner of its directory, so that a consumer can read its token without being
    /// able to read the credential that fetches it.
    pub fn stage(&self, text: &str) -> Result<Staged<'_>, Error> {
        self.clear_staging();
        let staged = Staged(self);
        let write = || {
            let mut file = options().write(true).create_new(true).open(&self.staging_path)?;
            let (own, directory) = (file.metadata()?.uid(), fs::metadata(&self.directory)?);
            let owner = if own == ROOT { directory.uid() } else { own };
            if fs::symlink_metadata(&self.path).is_ok_and(|found| ![own, owner].contains(&found.uid())) {
                return Err(io::Error::other("it belongs to another user, who could no longer read it"));
            }
            if owner != own {
                fchown(&file, Some(owner), Some(directory.gid()))?;
            }
            file.write_all(text.as_bytes())?;
            file.sync_all()
        };
        write().map_err(|error| cannot("write", &self.path, &error))?;
        Ok(staged)
    }

    /// If this fails, so does the next write, which reports it.
    fn clear_staging(&self) {
        _ = fs::remove_file(&self.staging_path);
    }
}

impl Staged<'_> {
    pub fn staging_path(&self) -> &Path {
        &self.0.staging_path
    }

    /// The directory is flushed too, or a power cut could undo what was acknowledged.
    pub fn commit(self) -> Result<(), Error> {
        let PrivateFile { path, directory, staging_path, .. } = self.0;
        (fs::rename(staging_path, path).and_then(|()| File::open(directory)?.sync_all()))
            .map_err(|error| cannot("write", path, &error))
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        self.0.clear_staging();
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.lock_path);
    }
}

fn take_lock(path: &Path) -> Result<File, TryLockError> {
    let lock = options().write(true).create(true).open(path).map_err(TryLockError::Error)?;
    lock.try_lock()?;
    // Its holder may have removed it between our open and our lock.
    let held = lock.metadata().map_err(TryLockError::Error)?.ino();
    let is_in_place = fs::symlink_metadata(path).is_ok_and(|found| found.ino() == held);
    if is_in_place { Ok(lock) } else { Err(TryLockError::WouldBlock) }
}

/// Another user may own the directory, and put a link or a pipe in a file's place.
fn options() -> OpenOptions {
    let mut options = File::options();
    options.mode(MODE).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn not_a_file(path: &Path) -> Error {
    Error::failed(format!("{} is a link, a directory or a device", path.display()))
        .with_hint("give the path of the file itself")
}

fn cannot(verb: &str, path: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot {verb} {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use serde_json::json;

    use super::*;
    use crate::{
        api::names::ObjectKey,
        sync::{Entry, Kubeconfig},
        token::Token,
    };

    fn token() -> Content {
        Content::Token(Token::with_claims(&json!({"sub": "s"})))
    }

    fn refusal(path: &Path) -> String {
        PrivateFile::lock(path).and_then(|file| file.replace(&token())).unwrap_err().cause
    }

    #[test]
    fn a_file_ends_private_and_alone_whatever_a_killed_writer_left() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("token");
        for name in ["token", ".token.tokenrotor-new", ".token.tokenrotor-lock"] {
            fs::write(directory.path().join(name), token().render().unwrap()).unwrap();
        }
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        let file = PrivateFile::lock(&path).unwrap();
        assert!(!file.staging_path.exists());
        file.replace(&token()).unwrap();
        let written = fs::metadata(&path).unwrap();
        assert_eq!(written.mode() & 0o777, MODE);

        drop(file.stage("abandoned").unwrap());
        file.replace(&token()).unwrap();
        assert_eq!(
            fs::metadata(&path).unwrap().ino(),
            written.ino(),
            "the same content is not written again"
        );
        assert!(refusal(&path).starts_with("another tokenrotor is writing"));
        drop(file);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn a_file_belongs_to_the_owner_of_its_directory() {
        let directory = tempfile::tempdir().unwrap();
        // Only root can give the directory away.
        _ = std::os::unix::fs::chown(&directory, Some(65_532), None);
        let path = directory.path().join("token");
        PrivateFile::lock(&path).unwrap().replace(&token()).unwrap();
        assert_eq!(fs::metadata(path).unwrap().uid(), fs::metadata(&directory).unwrap().uid());
    }

    #[test]
    fn a_kubeconfig_is_not_replaced_by_a_bare_token() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut config) = (directory.path().join("config"), Kubeconfig::default());
        let entry =
            Entry::new(&Token::with_claims(&json!({"sub": "s"})), &Default::default(), &Default::default());
        config.set(&ObjectKey::new("ci", "r"), None, entry);
        PrivateFile::lock(&path).unwrap().replace(&Content::Kubeconfig(config)).unwrap();
        assert!(refusal(&path).ends_with("holds a kubeconfig"));
    }

    #[test]
    fn a_link_a_directory_and_someones_own_file_are_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let [own, link, missing] = ["own", "link", "missing/"].map(|name| directory.path().join(name));
        fs::write(&own, "kind: Config").unwrap();
        symlink(&own, &link).unwrap();
        for path in [&link, directory.path(), &missing] {
            assert!(refusal(path).ends_with("is a link, a directory or a device"), "{path:?}");
        }
        assert!(refusal(&own).ends_with("holds something that tokenrotor did not write"));
        assert!(refusal(&missing.join("token")).contains("No such file"));
        assert_eq!(fs::read_to_string(own).unwrap(), "kind: Config");
    }
}

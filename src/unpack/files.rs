//! Files, directories and standard input.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    path::{Path, PathBuf},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use walkdir::WalkDir;

use super::{
    Stop, Unpacker, Unread,
    format::{Format, START_BYTES},
    limits::Depth,
};
use crate::text::plain;

/// The path itself, or each file under it if it is a directory. Links are followed.
pub fn under(path: &Path) -> Box<dyn Iterator<Item = Result<PathBuf, Unread>> + '_> {
    if path == "-" || !path.is_dir() {
        return Box::new([Ok(path.to_owned())].into_iter());
    }
    let unread = |path: &Path, cause: String| Err(Unread { name: name(path), line: None, cause });
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    Box::new(entries.filter_map(move |entry| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) if entry.file_type().is_file() => Some(Ok(entry.into_path())),
        // Reading a pipe or a device may never end.
        Ok(entry) => Some(unread(entry.path(), "it is not a regular file".to_owned())),
        Err(error) => {
            let cause = error.io_error().map(io::Error::to_string);
            let cause = cause.unwrap_or_else(|| "it is a link to a directory that holds it".to_owned());
            Some(unread(error.path().unwrap_or(path), cause))
        }
    }))
}

/// A path as messages name it.
pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

impl Unpacker<'_> {
    pub(super) fn file(&mut self, path: &Path) -> Result<(), Stop> {
        let (name, depth) = (name(path), Depth::default());
        if path == "-" {
            // A progress line would overwrite what the user pastes.
            let line =
                if io::stdin().is_terminal() { ProgressBar::hidden() } else { progress_line(&name, None) };
            return self.stream(&name, &mut self.budget.earned_by(line.wrap_read(io::stdin())), depth);
        }
        let (file, size, format) = open(path).map_err(|error| self.fault(&name, None, &error))?;
        let file = progress_line(&name, size).wrap_read(file);
        let (Some(size), Some(Format::Zip)) = (size, format) else {
            return self.stream(&name, &mut self.budget.earned_by(file), depth);
        };
        self.budget.earn(size);
        let inner = self.budget.enter(Format::Zip, depth).map_err(|error| self.fault(&name, None, &error))?;
        self.zip(&name, file, size, inner)
    }
}

/// A regular file comes with its size and format, since a ZIP archive is then read in place.
fn open(path: &Path) -> io::Result<(File, Option<u64>, Option<Format>)> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok((file, None, None));
    }
    let (position, mut start) = (file.stream_position()?, Vec::new());
    file.by_ref().take(START_BYTES as u64).read_to_end(&mut start)?;
    file.seek(io::SeekFrom::Start(position))?;
    Ok((file, Some(metadata.len()), Format::of(&start)))
}

/// A pipe has no size.
fn progress_line(name: &str, size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{spinner} {bytes} of {total_bytes}, {eta} left: {wide_msg}"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}: {wide_msg}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    bar.with_style(style).with_message(plain(name)).with_finish(ProgressFinish::AndClear)
}

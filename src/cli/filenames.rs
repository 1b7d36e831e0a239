//! The files that the values of `-f` stand for, in kubectl's order.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub fn expand(arguments: &[PathBuf], is_recursive: bool) -> Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    for argument in arguments {
        // A comma separates paths, unless it is part of a file's name.
        let paths = match argument.to_str().filter(|_| !argument.exists()) {
            Some(list) => list.split(',').map(Path::new).collect(),
            None => vec![argument.as_path()],
        };
        for path in paths {
            let text = path.to_string_lossy();
            if path != "-" && path.is_dir() {
                add_directory(path, is_recursive, &mut files).map_err(|error| format!("{text}: {error}"))?;
            } else if text.starts_with("http://") || text.starts_with("https://") {
                return Err("-f reads no URL: pipe the file into -f -".to_owned());
            } else if text.contains(['*', '?', '[']) && !path.exists() {
                return Err(format!(
                    "there is no file {text}: give a directory, or let the shell expand the pattern"
                ));
            } else {
                files.push(path.to_owned());
            }
        }
    }
    Ok(files)
}

/// A link to a directory is not followed, so the walk ends.
fn add_directory(directory: &Path, is_recursive: bool, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let is_manifest = path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
        match entry.file_type()?.is_dir() {
            true if is_recursive => add_directory(&path, is_recursive, files)?,
            false if is_manifest => files.push(path),
            _ => {}
        }
    }
    Ok(())
}

//! The files of a log, for `usage` and `report`.

use std::{ops::ControlFlow, path::PathBuf, slice};

use crate::{
    audit::reader::{self, Log, Reading, Unread},
    text::{count, some_of},
    unpack::{self, Limits},
    workflows::Error,
};

/// A log repeats itself, so it packs far better than most texts.
const LIMITS: Limits = Limits { ratio: 1000, ..Limits::DEFAULT };

/// The records that a command looks for.
pub struct Wanted {
    pub name: &'static str,
    /// What one looks like.
    pub hint: &'static str,
    /// Whether the lines of other programs are too common in such a log to be worth a remark.
    pub expects_other_lines: bool,
}

/// Returns what could not be read, and remarks on what was read and held no record. Fails if a file gave nothing.
pub fn read(paths: &[PathBuf], wanted: &Wanted, log: &mut impl Log) -> Result<(Unread, Vec<String>), Error> {
    let (mut unread, mut refusal) = (Unread::default(), None);
    let (mut without_records, mut foreign_lines, mut first_foreign) = (Vec::new(), 0, None);
    for path in paths {
        let mut has_given = false;
        let not_read = unpack::read(slice::from_ref(path), LIMITS, |name, text| {
            let reading = reader::read(text, log);
            if reading.records + reading.other_entries == 0 {
                if is_clutter(name) {
                    return ControlFlow::Continue(());
                }
                // If the file is damaged too, that is the better message, and it is known only after this.
                refusal.get_or_insert_with(|| gave_nothing(name, &reading, wanted));
                return ControlFlow::Continue(());
            }
            has_given = true;
            unread.add(name, &reading.unread);
            without_records.extend((reading.records == 0).then(|| name.to_owned()));
            foreign_lines += reading.foreign.count;
            if let (None, Some((line, ()))) = (&first_foreign, reading.foreign.named.first()) {
                first_foreign = Some(format!("line {line} of {name}"));
            }
            ControlFlow::Continue(())
        });
        match (refusal.take(), not_read.first.first()) {
            (_, Some(fault)) if !has_given => return Err(Error::failed(fault)),
            (Some(refusal), _) => return Err(refusal),
            (None, None) if !has_given => {
                return Err(Error::failed(format!("{} holds no file", path.display())));
            }
            (None, _) => unread.count += not_read.count,
        }
        not_read.first.iter().for_each(|fault| unread.name(&fault.name, fault.line, fault.to_string()));
    }

    let foreign = first_foreign.filter(|_| !wanted.expects_other_lines).map(|first| {
        format!("found no {} in {}, of which the first is {first}", wanted.name, count(foreign_lines, "line"))
    });
    let idle = (!without_records.is_empty()).then(|| {
        format!(
            "found only other entries of the log, and no {}, in {}",
            wanted.name,
            some_of(without_records)
        )
    });
    Ok((unread, foreign.into_iter().chain(idle).collect()))
}

/// macOS puts these beside the files of an archive or a directory.
fn is_clutter(name: &str) -> bool {
    name.rsplit(['/', '!']).next().is_some_and(|file| file.starts_with("._") || file == ".DS_Store")
}

fn gave_nothing(file: &str, reading: &Reading, wanted: &Wanted) -> Error {
    let error = Error::failed(format!("{file} has no {}", wanted.name));
    match reading.unread.named.first() {
        Some((line, flaw)) => error.with_hint(format!("its line {line} {flaw}")),
        None if reading.foreign.count == 0 => error.with_hint("it is empty, so leave it out"),
        None => error.with_hint(wanted.hint),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{audit::OperatorLog, unpack::tests::gzip};

    const LOG: &str = include_str!("../../tests/upgrade/first-release-log.jsonl");

    /// Reads a whole log, and then a second file with this content.
    fn with_second(content: &[u8]) -> Result<Vec<String>, String> {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["first", "second"].map(|name| directory.path().join(name));
        fs::write(&paths[0], LOG).and_then(|()| fs::write(&paths[1], content)).unwrap();
        let short = |text: String| text.replace(&format!("{}/", directory.path().display()), "");
        let wanted = Wanted { name: "record", hint: "it is JSON", expects_other_lines: false };
        let (unread, remarks) =
            read(&paths, &wanted, &mut OperatorLog(drop)).map_err(|it| short(it.to_string()))?;
        Ok(unread.warnings().chain(remarks).map(short).collect())
    }

    #[test]
    fn a_file_that_gave_no_record_is_an_error_that_names_it() {
        for (content, message) in [
            (&b""[..], "second has no record: it is empty, so leave it out"),
            (b"notes\n", "second has no record: it is JSON"),
            (b"\n{\"timestamp\":", "second has no record: its line 2 is cut or unreadable"),
            (&gzip(LOG.as_bytes())[..12], "cannot read second"),
        ] {
            let error = with_second(content).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn what_a_file_left_out_is_said() {
        let archive = gzip(LOG.as_bytes());
        assert_eq!(with_second(&archive), Ok(vec![]));
        for (content, warning) in [
            (&archive[..archive.len() - 4], "cannot read second from line"),
            (
                format!("notes\n{LOG}").as_bytes(),
                "no record in 1 line, of which the first is line 1 of second",
            ),
            (br#"{"message":"standing by","target":"tokenrotor::controller"}"#, "and no record, in second"),
        ] {
            let warnings = with_second(content).unwrap();
            assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warnings:?}");
        }
    }
}

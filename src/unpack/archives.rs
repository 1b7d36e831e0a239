//! The members of tar and ZIP archives.

use std::{
    cell::Cell,
    io::{self, Read, Seek},
};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RangeReader, ReaderAt, ZipArchive, ZipFileHeaderRecord};

use super::{
    Stop, Unpacker,
    limits::{Depth, Metered},
};

/// The tar library holds a member's name and attributes in memory, however long they claim to be.
const MAX_TAR_HEADER_BYTES: u64 = 1 << 20;
const TAR_BLOCK_BYTES: u64 = 512;
/// A larger ZIP archive that is not a file of its own is copied to a temporary file without a name.
const MAX_ZIP_BYTES_IN_MEMORY: usize = 2 << 20;
const MAX_NAME_BYTES: usize = 255;

impl Unpacker<'_> {
    pub(super) fn tar(&mut self, name: &str, input: &mut dyn Read, depth: Depth) -> Result<(), Stop> {
        // `None` while a member's content is read.
        let header_bytes = Cell::new(None);
        let mut archive = tar::Archive::new(Metered(input, |bytes| {
            header_bytes.update(|read| read.map(|read: u64| read + bytes));
            match header_bytes.get() > Some(MAX_TAR_HEADER_BYTES) {
                true => Err(io::Error::other("a member's header is longer than 1 MiB")),
                false => Ok(()),
            }
        }));
        let mut entries = archive.entries().map_err(|error| self.fault(name, None, &error))?;
        loop {
            header_bytes.set(Some(0));
            // The library's other errors quote the header, which may be any bytes.
            let entry = entries.next().transpose().map_err(|error| match error.to_string() {
                cause if cause.contains("EOF") => io::ErrorKind::UnexpectedEof.into(),
                cause if cause.contains("when getting") => io::Error::other("a member's header is damaged"),
                _ => error,
            });
            let has_read_a_block = header_bytes.take() >= Some(TAR_BLOCK_BYTES);
            let mut entry = match entry.map_err(|error| self.fault(name, None, &error))? {
                Some(entry) => entry,
                // An archive ends with a block of zeros.
                None if has_read_a_block => return Ok(()),
                None => return Err(self.fault(name, None, &io::ErrorKind::UnexpectedEof.into())),
            };
            let kind = entry.header().entry_type();
            let mut result = Ok(());
            if kind.is_file() || entry.size() > 0 && !kind.is_pax_global_extensions() {
                let member = member_name(name, &entry.path_bytes());
                result = self.stream(&member, &mut self.budget.spent_by(&mut entry), depth);
            }
            self.go_on_after(&result)?;
            if let Err(error) = io::copy(&mut self.budget.spent_by(entry), &mut io::sink()) {
                return result.and_then(|()| Err(self.fault(name, None, &error)));
            }
        }
    }

    /// A ZIP archive's index is at its end, so a stream has to be stored first.
    pub(super) fn zip_stream(&mut self, name: &str, input: &mut dyn Read, depth: Depth) -> Result<(), Stop> {
        let mut copy = tempfile::spooled_tempfile(MAX_ZIP_BYTES_IN_MEMORY);
        let size = io::copy(input, &mut copy).map_err(|error| self.fault(name, None, &error))?;
        self.zip(name, copy, size, depth)
    }

    pub(super) fn zip(
        &mut self,
        name: &str,
        file: impl Read + Seek,
        size: u64,
        depth: Depth,
    ) -> Result<(), Stop> {
        let damaged = |error| io::Error::other(format!("the ZIP archive is cut or damaged ({error})"));
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let archive = ZipArchive::from_seekable(file, &mut buffer);
        let archive = archive.map_err(|error| self.fault(name, None, &damaged(error)))?;
        let (mut entries, mut start) = (archive.entries(&mut buffer), archive.directory_offset());
        while let Some(entry) =
            entries.next_entry().map_err(|error| self.fault(name, None, &damaged(error)))?
        {
            start = start.min(entry.local_header_offset());
            if entry.is_dir() && entry.uncompressed_size_hint() == 0 {
                continue;
            }
            let member = member_name(name, entry.file_path().as_ref());
            let result = match zip_member(&archive, &entry) {
                Ok(bytes) => self.stream(&member, &mut self.budget.spent_by(bytes), depth),
                Err(error) => Err(self.fault(&member, None, &error)),
            };
            self.go_on_after(&result)?;
        }
        // The index that was found is that of the last archive, if `cat` has joined several files.
        for (side, range) in [("before", 0..start), ("after", archive.end_offset()..size)] {
            if !range.is_empty() {
                let mut bytes = self.budget.spent_by(RangeReader::new(archive.get_ref(), range));
                let result = self.stream(&format!("{name}, {side} the ZIP archive"), &mut bytes, depth);
                self.go_on_after(&result)?;
            }
        }
        Ok(())
    }

    /// One member's fault does not keep the others from being read.
    fn go_on_after(&self, member: &Result<(), Stop>) -> Result<(), Stop> {
        match member {
            Err(Stop::Asked) => Err(Stop::Asked),
            Err(Stop::Fault) if self.budget.is_exceeded() => Err(Stop::Fault),
            _ => Ok(()),
        }
    }
}

fn zip_member<'a>(
    archive: &'a ZipArchive<impl ReaderAt>,
    record: &ZipFileHeaderRecord,
) -> io::Result<Box<dyn Read + 'a>> {
    if record.flags().is_encrypted() {
        return Err(io::Error::other("it is encrypted"));
    }
    let entry = archive.get_entry(record.wayfinder()).map_err(io::Error::other)?;
    match record.compression_method() {
        CompressionMethod::STORE => Ok(Box::new(entry.verifying_reader(entry.reader()))),
        CompressionMethod::DEFLATE => {
            Ok(Box::new(entry.verifying_reader(DeflateDecoder::new(entry.reader()))))
        }
        // These carry their own signature and checksum.
        CompressionMethod::BZIP2 | CompressionMethod::XZ | CompressionMethod::ZSTD => {
            Ok(Box::new(entry.reader()))
        }
        method => Err(io::Error::other(format!(
            "it is compressed with method {method}, which tokenrotor does not open"
        ))),
    }
}

fn member_name(archive: &str, path: &[u8]) -> String {
    format!("{archive}!{}", String::from_utf8_lossy(&path[..path.len().min(MAX_NAME_BYTES)]))
}

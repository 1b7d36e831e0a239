//! A file of any length, or standard input, read once and in constant memory.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, IsTerminal, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{text::plain, workflows::Error};

const BUFFER_BYTES: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The input's bytes. Gzip is unpacked, and UTF-16 with a byte order mark, as Windows PowerShell's `>`
/// writes it, becomes UTF-8. Other bytes pass as they are, valid UTF-8 or not.
///
/// A terminal shows a progress line until the stream is dropped, so drop it before printing.
pub struct Stream {
    name: String,
    bytes: BufReader<Box<dyn Read>>,
}

impl Stream {
    /// The path `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let name = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
        match with_progress(path, &name).and_then(decoded) {
            Ok(bytes) => Ok(Self { name, bytes: BufReader::with_capacity(BUFFER_BYTES, bytes) }),
            Err(error) => Err(unreadable(&name, &error)),
        }
    }

    /// For messages: the path, or `standard input`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What to tell the user when a read has failed.
    pub fn failure(&self, error: &io::Error) -> Error {
        unreadable(&self.name, error)
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.bytes.consume(amount);
    }
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::failed(format!("cannot read {name}: {error}"))
}

fn with_progress(path: &Path, name: &str) -> io::Result<Box<dyn Read>> {
    if path != "-" {
        let file = File::open(path)?;
        let size = Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|file| file.len());
        Ok(Box::new(progress_line(name, size).wrap_read(file)))
    } else if io::stdin().is_terminal() {
        // A progress line would overwrite what the user pastes.
        Ok(Box::new(io::stdin()))
    } else {
        Ok(Box::new(progress_line(name, None).wrap_read(io::stdin())))
    }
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

fn decoded(mut input: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let input = Cursor::new(start).chain(input);
    let unpacked: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn read(saved: Vec<u8>) -> Vec<u8> {
        let mut bytes = Vec::new();
        decoded(Box::new(Cursor::new(saved))).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_text_is_the_same_however_it_was_saved() {
        let text = "Zoë\nand more\n";
        let with_mark = format!("\u{feff}{text}");
        let utf16: Vec<u8> = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let two_archives = [gzip("Zoë\n".as_bytes()), gzip(b"and more\n")].concat();
        for saved in [text.into(), with_mark.into(), gzip(text.as_bytes()), two_archives, gzip(&utf16), utf16]
        {
            assert_eq!(read(saved), text.as_bytes());
        }
    }

    #[test]
    fn other_bytes_pass_as_they_are() {
        for bytes in [&b""[..], b"\x1f", b"\xff\x00 \xc3"] {
            assert_eq!(read(bytes.to_vec()), bytes);
        }
    }

    #[test]
    fn a_missing_file_is_named() {
        let error = Stream::open(Path::new("no/such.log")).err().unwrap();
        assert!(error.to_string().starts_with("cannot read no/such.log: No such file"), "{error}");
    }
}

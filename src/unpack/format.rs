//! How each format begins.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexSet};

use super::compression::Compression::{self, Bzip2, Gzip, Xz, Zlib, Zstd};

/// How many bytes [`Format::of`] needs: a tar header.
pub const START_BYTES: usize = 512;
/// No signature that [`find_start`] looks for is longer.
pub const SIGNATURE_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Compressed(Compression),
    Tar,
    Zip,
    /// It hides its text, and is not opened.
    Unsupported(&'static str),
}

/// Signatures that are too long to stand in other data by chance.
const ANYWHERE: [(&str, Format); 9] = [
    (r"\x1f\x8b\x08[\x00-\x1f].{4}[\x00\x02\x04][\x00-\x13\xff]", Format::Compressed(Gzip)),
    (r"\xfd7zXZ\x00\x00", Format::Compressed(Xz)),
    (r"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", Format::Compressed(Bzip2)),
    (
        r"\x28\xb5\x2f\xfd[\x00-\x07\x20-\x27\x40-\x47\x60-\x67\x80-\x87\xa0-\xa7\xc0-\xc7\xe0-\xe7]",
        Format::Compressed(Zstd),
    ),
    (r"PK\x03\x04[\x00-\x3f][\x00-\x13]..[\x00-\x63]\x00", Format::Zip),
    (r"7z\xbc\xaf\x27\x1c", Format::Unsupported("a 7z archive")),
    (r"Rar!\x1a\x07", Format::Unsupported("a RAR archive")),
    (r"\x04\x22\x4d\x18[\x40-\x7f]", Format::Unsupported("compressed with LZ4")),
    (r"LZIP\x01", Format::Unsupported("compressed with lzip")),
];

/// Signatures that count only at the start of a file.
const AT_THE_START: [(&str, Format); 15] = [
    (r".{257}ustar[\x00 ]", Format::Tar),
    (r"\x1f\x8b", Format::Compressed(Gzip)),
    (r"\x78[\x01\x9c\xda]", Format::Compressed(Zlib)),
    (r"[\x50-\x5f]\x2a\x4d\x18", Format::Compressed(Zstd)),
    (r"PK\x05\x06", Format::Zip),
    (r"\x1f[\x9d\xa0]", Format::Unsupported("compressed with compress")),
    (r"\x5d\x00\x00", Format::Unsupported("compressed with LZMA")),
    (r"\x89LZO", Format::Unsupported("compressed with lzop")),
    (r"\xff\x06\x00\x00sNaPpY", Format::Unsupported("compressed with Snappy")),
    (r"MSCF\x00", Format::Unsupported("a cabinet archive")),
    (r"hsqs.{24}\x04\x00", Format::Unsupported("a SquashFS image")),
    (r"PACK\x00\x00\x00", Format::Unsupported("a git pack")),
    (r"PAR1\x15", Format::Unsupported("a Parquet file")),
    (r"%PDF-", Format::Unsupported("a PDF")),
    (
        r"Salted__|age-encryption\.org/|-----BEGIN (?:PGP MESSAGE|AGE )",
        Format::Unsupported("an encrypted file"),
    ),
];

const CONSTANT: &str = "the patterns are constants, and the tests use them";

static STARTS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(signatures().map(|(pattern, _)| format!(r"(?s-u)\A(?:{pattern})"))).expect(CONSTANT)
});
static INNER_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?s-u){}", ANYWHERE.map(|(pattern, _)| pattern).join("|"))).expect(CONSTANT)
});

fn signatures() -> impl Iterator<Item = (&'static str, Format)> {
    AT_THE_START.into_iter().chain(ANYWHERE)
}

impl Format {
    /// `None` for a text, and for any other data that is not packed.
    pub fn of(start: &[u8]) -> Option<Self> {
        let index = STARTS.matches(start).into_iter().next()?;
        signatures().nth(index).map(|(_, format)| format)
    }

    pub fn has_large_window(self) -> bool {
        matches!(self, Self::Compressed(Xz | Zstd))
    }
}

/// Where a packed file begins in the middle of other data.
pub fn find_start(bytes: &[u8]) -> Option<usize> {
    INNER_START.find(bytes).map(|found| found.start())
}

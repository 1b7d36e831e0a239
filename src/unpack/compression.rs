//! The decoders, behind one reader.

use std::io::{self, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use lzma_rust2::XzReader;

use super::{format::Format, input::Input};

/// What the xz decoder needs beside its window.
const XZ_OVERHEAD_KIB: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zlib,
    Xz,
    Bzip2,
    Zstd,
}

/// The content of all the members that follow each other, as one stream. The libraries' own readers for
/// several members would swallow or refuse what follows the last one.
pub struct Decompressed<'a, 'b> {
    compression: Compression,
    window_bytes: u32,
    /// `None` after the last member.
    member: Option<Member<&'a mut Input<'b>>>,
}

enum Member<R: io::BufRead> {
    Gzip(GzDecoder<R>),
    Zlib(ZlibDecoder<R>),
    Xz(Box<XzReader<R>>),
    Bzip2(BzDecoder<R>),
    Zstd(zstd::Decoder<'static, R>),
}

impl<'a, 'b> Decompressed<'a, 'b> {
    pub fn new(compression: Compression, input: &'a mut Input<'b>, window_bytes: u32) -> io::Result<Self> {
        Ok(Self { compression, window_bytes, member: Some(Member::new(compression, input, window_bytes)?) })
    }
}

impl Read for Decompressed<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            let length = member.reader().read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            if let Some(input) = self.member.take().map(Member::into_input)
                && Format::of(input.peek()?) == Some(Format::Compressed(self.compression))
            {
                self.member = Some(Member::new(self.compression, input, self.window_bytes)?);
            }
        }
        Ok(0)
    }
}

impl<R: io::BufRead> Member<R> {
    fn new(compression: Compression, input: R, window_bytes: u32) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(GzDecoder::new(input)),
            Compression::Zlib => Self::Zlib(ZlibDecoder::new(input)),
            Compression::Bzip2 => Self::Bzip2(BzDecoder::new(input)),
            Compression::Xz => {
                Self::Xz(XzReader::new_mem_limit(input, false, window_bytes / 1024 + XZ_OVERHEAD_KIB).into())
            }
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                // The library's smallest window is 1 KiB.
                decoder.window_log_max(window_bytes.max(1024).ilog2())?;
                Self::Zstd(decoder)
            }
        })
    }

    fn reader(&mut self) -> &mut dyn Read {
        match self {
            Self::Gzip(decoder) => decoder,
            Self::Zlib(decoder) => decoder,
            Self::Xz(decoder) => decoder,
            Self::Bzip2(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        }
    }

    fn into_input(self) -> R {
        match self {
            Self::Gzip(decoder) => decoder.into_inner(),
            Self::Zlib(decoder) => decoder.into_inner(),
            Self::Xz(decoder) => decoder.into_inner(),
            Self::Bzip2(decoder) => decoder.into_inner(),
            Self::Zstd(decoder) => decoder.into_inner(),
        }
    }
}

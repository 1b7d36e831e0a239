//! What keeps an archive that expands or nests without end from taking all time or memory.

use std::{
    cell::Cell,
    io::{self, Read},
};

use indicatif::HumanBytes;

use super::format::Format;

/// What each member or part counts for, beside its bytes, so that millions of empty ones are not free.
const BYTES_PER_PART: u64 = 4 << 10;
/// The history that `xz -9` keeps.
const MAX_WINDOW_BYTES: u32 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How deep archives and compression may nest. A `tar.gz` has two layers.
    pub layers: usize,
    /// All layers of a file together may unpack to this many bytes, plus `ratio` times the file's size.
    pub bytes: u64,
    pub ratio: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self { layers: 8, bytes: 1 << 30, ratio: 100 };
}

/// What lies around a stream.
#[derive(Clone, Copy, Default)]
pub struct Depth {
    layers: usize,
    /// The layers of xz and zstd, each of which holds a window of its output in memory.
    windows: u32,
}

impl Depth {
    /// The file around it may hold the largest window already.
    pub const EMBEDDED: Self = Self { layers: 0, windows: 1 };

    /// The largest window that the next layer may have. The second layer's is still enough for `xz -6`,
    /// the default, and `zstd -19`.
    pub fn window_bytes(self) -> u32 {
        MAX_WINDOW_BYTES.checked_shr(3 * self.windows).unwrap_or_default()
    }
}

/// How much more one file may unpack to.
pub struct Budget {
    limits: Limits,
    left: Cell<u64>,
    is_exceeded: Cell<bool>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, left: Cell::new(limits.bytes), is_exceeded: Cell::new(false) }
    }

    /// The depth inside one more layer.
    pub fn enter(&self, format: Format, Depth { layers, windows }: Depth) -> io::Result<Depth> {
        if layers == self.limits.layers {
            return Err(io::Error::other(format!(
                "it is packed in more than {layers} layers, which is the limit"
            )));
        }
        Ok(Depth { layers: layers + 1, windows: windows + u32::from(format.has_large_window()) })
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded.get()
    }

    pub fn earn(&self, file_bytes: u64) {
        self.left.update(|left| left.saturating_add(file_bytes.saturating_mul(self.limits.ratio)));
    }

    pub fn spend_on_part(&self) -> io::Result<()> {
        self.spend(BYTES_PER_PART)
    }

    /// For the file itself, whose size is not known beforehand if it is a pipe.
    pub fn earned_by(&self, file: impl Read) -> impl Read {
        Metered(file, |bytes| {
            self.earn(bytes);
            Ok(())
        })
    }

    pub fn spent_by(&self, unpacked: impl Read) -> impl Read {
        Metered(unpacked, |bytes| self.spend(bytes))
    }

    fn spend(&self, spent: u64) -> io::Result<()> {
        let Some(left) = self.left.get().checked_sub(spent) else {
            self.is_exceeded.set(true);
            let bytes = HumanBytes(self.limits.bytes);
            return Err(io::Error::other(match self.limits.ratio {
                0 => format!("all such data unpacks to more than {bytes}, which is the limit"),
                ratio => format!(
                    "the file unpacks to more than {bytes} plus {ratio} times its size, which is the limit"
                ),
            }));
        };
        self.left.set(left);
        Ok(())
    }
}

/// Tells a function how many bytes each read gave. The function may fail the read.
pub struct Metered<R, F: Fn(u64) -> io::Result<()>>(pub R, pub F);

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for Metered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1(length as u64)?;
        Ok(length)
    }
}

//! The part of an input that is in memory.

use std::io::{self, Read};

use super::MAX_VALUE_BYTES;

pub struct Window<R> {
    input: R,
    bytes: Vec<u8>,
    start: usize,
    has_ended: bool,
    /// What ended the input early. The bytes before it still count.
    pub error: Option<io::Error>,
}

impl<R: Read> Window<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            bytes: Vec::with_capacity(2 * MAX_VALUE_BYTES),
            start: 0,
            has_ended: false,
            error: None,
        }
    }

    /// The next [`MAX_VALUE_BYTES`], or all that is left.
    pub fn ahead(&mut self) -> &[u8] {
        if self.bytes.len() - self.start < MAX_VALUE_BYTES && !self.has_ended {
            self.bytes.drain(..self.start);
            self.start = 0;
            let room = 2 * MAX_VALUE_BYTES - self.bytes.len();
            self.error = self.input.by_ref().take(room as u64).read_to_end(&mut self.bytes).err();
            self.has_ended = self.error.is_some() || self.bytes.len() < 2 * MAX_VALUE_BYTES;
        }
        &self.bytes[self.start..self.bytes.len().min(self.start + MAX_VALUE_BYTES)]
    }

    pub fn advance(&mut self, used: usize) {
        self.start += used;
    }
}

impl<R: Read> Read for Window<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let used = self.ahead().read(buffer)?;
        self.advance(used);
        Ok(used)
    }
}

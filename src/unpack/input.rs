//! A stream that can be looked into before it is read.

use std::io::{self, BufRead, Read};

use super::format::{self, SIGNATURE_BYTES, START_BYTES};

pub const BUFFER_BYTES: usize = 64 << 10;

pub struct Input<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// The bytes that are not consumed yet.
    start: usize,
    end: usize,
    position: u64,
    /// How the source ended. An error is held back until the bytes before it are consumed.
    ending: Option<io::Result<()>>,
}

impl<'a> Input<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, buffer: vec![0; BUFFER_BYTES], start: 0, end: 0, position: 0, ending: None }
    }

    /// How many bytes are consumed.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next bytes: enough to tell their format, or all that are left.
    pub fn peek(&mut self) -> io::Result<&[u8]> {
        while self.ending.is_none() && self.end - self.start < START_BYTES {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.ending = Some(Ok(())),
                Ok(length) => self.end += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.ending = Some(Err(error)),
            }
        }
        match &self.ending {
            Some(Err(error)) if self.start == self.end => {
                Err(io::Error::new(error.kind(), error.to_string()))
            }
            _ => Ok(&self.buffer[self.start..self.end]),
        }
    }

    /// Skips the zeros with which tar and xz fill their last block.
    pub fn has_more_than_padding(&mut self) -> io::Result<bool> {
        loop {
            let bytes = self.peek()?;
            match bytes.iter().take_while(|byte| **byte == 0).count() {
                0 => return Ok(!bytes.is_empty()),
                zeros => self.consume(zeros),
            }
        }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.peek()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek()
    }

    fn consume(&mut self, amount: usize) {
        self.start += amount;
        self.position += amount as u64;
    }
}

/// The input up to its end, a fault, or the start of a packed file.
pub struct Text<'a, 'b> {
    input: &'a mut Input<'b>,
    line: u64,
    fault: Option<io::Error>,
}

impl<'a, 'b> Text<'a, 'b> {
    pub fn new(input: &'a mut Input<'b>) -> Self {
        Self { input, line: 1, fault: None }
    }

    /// Skips what is left. A fault comes with its line.
    pub fn finish(mut self) -> Result<(), (u64, io::Error)> {
        let skipped = io::copy(&mut self, &mut io::sink());
        self.fault.or(skipped.err()).map_or(Ok(()), |error| Err((self.line, error)))
    }
}

impl Read for Text<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.input.peek().unwrap_or_else(|error| {
            self.fault = Some(error);
            &[]
        });
        // Unless the stream ends here, its last bytes may be the first half of a signature.
        let known = if bytes.len() < START_BYTES { bytes.len() } else { bytes.len() - SIGNATURE_BYTES };
        let length = known.min(buffer.len());
        let searched = &bytes[..bytes.len().min(length + SIGNATURE_BYTES)];
        let length = format::find_start(searched).map_or(length, |start| start.min(length));
        buffer[..length].copy_from_slice(&bytes[..length]);
        self.line += memchr::memchr_iter(b'\n', &bytes[..length]).count() as u64;
        self.input.consume(length);
        Ok(length)
    }
}

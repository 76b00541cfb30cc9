//! A file's lines from the last to the first, so that a long conversation costs only its end.

use std::io::{self, Read, Seek, SeekFrom};

const CHUNK: u64 = 16 << 10;

pub struct Backward<F> {
    file: F,
    /// Where `unread` begins in the file.
    start: u64,
    unread: Vec<u8>,
    done: bool,
}

impl<F: Read + Seek> Backward<F> {
    /// The first line given is what follows the last line break: nothing, unless the file is torn.
    pub fn new(mut file: F) -> io::Result<Self> {
        Ok(Self { start: file.seek(SeekFrom::End(0))?, file, unread: Vec::new(), done: false })
    }

    fn read_earlier(&mut self) -> io::Result<()> {
        // Doubling keeps one very long line linear.
        let length = self.start.min(CHUNK.max(self.unread.len() as u64));
        self.start -= length;
        let mut earlier = vec![0; length as usize];
        self.file.seek(SeekFrom::Start(self.start))?;
        self.file.read_exact(&mut earlier)?;
        earlier.append(&mut self.unread);
        self.unread = earlier;
        Ok(())
    }
}

impl<F: Read + Seek> Iterator for Backward<F> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.done {
            if let Some(at) = memchr::memrchr(b'\n', &self.unread) {
                let line = self.unread.split_off(at + 1);
                self.unread.pop();
                return Some(Ok(line));
            }
            if self.start == 0 {
                self.done = true;
                return Some(Ok(std::mem::take(&mut self.unread)));
            }
            if let Err(error) = self.read_earlier() {
                self.done = true;
                return Some(Err(error));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_back_whole_whatever_their_lengths() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let length = |random: &mut fastrand::Rng| {
                if random.bool() { random.usize(..3) } else { random.usize(..40_000) }
            };
            let lines: Vec<_> =
                (0..random.u8(1..6)).map(|n| vec![b'a' + n; length(&mut random)]).collect();
            let read =
                Backward::new(io::Cursor::new(lines.join(&b'\n'))).unwrap().map(Result::unwrap);
            assert!(read.eq(lines.into_iter().rev()));
        }
    }
}

//! Lines and their endings. A line ends at LF; a CR alone is content.

use std::iter::once;

use memchr::memchr_iter;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Lf,
    CrLf,
}

impl Ending {
    pub fn bytes(self) -> &'static [u8] {
        match self {
            Self::Lf => b"\n",
            Self::CrLf => b"\r\n",
        }
    }
}

/// The number, from 1, of the line that holds the byte at `position`.
pub fn line_number(text: &[u8], position: usize) -> usize {
    memchr_iter(b'\n', &text[..position]).count() + 1
}

/// A text indexed by line, from 0.
pub struct Lines<'a> {
    text: &'a [u8],
    /// Where each line starts, and then where the text ends.
    bounds: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut bounds: Vec<_> = once(0).chain(memchr_iter(b'\n', text).map(|at| at + 1)).collect();
        if bounds.last() != Some(&text.len()) {
            bounds.push(text.len());
        }
        Self { text, bounds }
    }

    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Where a line starts, or the end of the text if there is no such line.
    pub fn start(&self, index: usize) -> usize {
        self.bounds[index.min(self.count())]
    }

    /// A line without its ending.
    pub fn content(&self, index: usize) -> &'a [u8] {
        let ending = self.ending(index).map_or(0, |ending| ending.bytes().len());
        &self.text[self.start(index)..self.start(index + 1) - ending]
    }

    pub fn ending(&self, index: usize) -> Option<Ending> {
        match self.text[self.start(index)..self.start(index + 1)] {
            [.., b'\r', b'\n'] => Some(Ending::CrLf),
            [.., b'\n'] => Some(Ending::Lf),
            _ => None,
        }
    }

    /// The ending for new text at a line: the line's own, or else the last one in the text.
    pub fn ending_near(&self, index: usize) -> Ending {
        let last = || (0..self.count()).rev().find_map(|index| self.ending(index));
        self.ending(index).or_else(last).unwrap_or(Ending::Lf)
    }
}

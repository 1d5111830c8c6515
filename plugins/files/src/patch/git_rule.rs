//! Where `git apply` puts a hunk: at the exact match that is nearest to its stated line in the text so far, the later
//! one in a tie, and never on lines that another hunk has covered. A hunk with no context on one side must touch
//! that end of the file.

use super::hunk::{Hunk, Role};
use super::index::Index;
use crate::text::{Ending, Lines};

/// The hunks that have a place, in the order of the file.
#[derive(Default)]
pub struct Placed(Vec<Span>);

struct Span {
    start: usize,
    end: usize,
    /// How far this hunk and those above it move the lines below.
    shift: isize,
}

impl Placed {
    pub fn add(&mut self, start: usize, hunk: &Hunk) {
        let end = start + hunk.old_lines().count();
        let growth = hunk.new_length() as isize - (end - start) as isize;
        let at = self.0.partition_point(|span| span.start <= start);
        let shift = self.0[..at].last().map_or(0, |span| span.shift);
        self.0.insert(at, Span { start, end, shift });
        self.0[at..].iter_mut().for_each(|span| span.shift += growth);
    }

    /// Nothing for a hunk that git would refuse, or that has no context at all.
    pub fn find(&self, hunk: &Hunk, lines: &Lines, index: &Index) -> Option<usize> {
        let length = hunk.old_lines().count();
        let numbers = hunk.numbers.filter(|numbers| numbers.counts == (length, hunk.new_length()))?;
        hunk.lines.iter().find(|line| line.role == Role::Context)?;
        let fits = |place: &usize| is_exactly_at(hunk, lines, *place) && self.is_free(*place, length);
        let last = lines.count().checked_sub(length)?;
        let is_at_end = hunk.lines.last()?.role != Role::Context;
        match (numbers.start == 0, is_at_end) {
            (true, true) => return Some(0).filter(|_| last == 0).filter(fits),
            (true, false) => return Some(0).filter(fits),
            (false, true) => return Some(last).filter(fits),
            (false, false) => {}
        }
        if numbers.start <= last && self.moved(numbers.start) == numbers.new_start && fits(&numbers.start) {
            return Some(numbers.start);
        }
        let old: Vec<_> = hunk.old_lines().map(|line| line.text).collect();
        let mut places = index.places(&old);
        places
            .sort_by_cached_key(|place| (self.moved(*place).abs_diff(numbers.new_start), usize::MAX - place));
        places.into_iter().find(fits)
    }

    /// Where a line is in the text so far.
    fn moved(&self, line: usize) -> usize {
        let above = &self.0[..self.0.partition_point(|span| span.start < line)];
        line.saturating_add_signed(above.last().map_or(0, |span| span.shift))
    }

    fn is_free(&self, start: usize, length: usize) -> bool {
        let above = &self.0[..self.0.partition_point(|span| span.start < start + length)];
        above.last().is_none_or(|span| span.end <= start)
    }
}

/// With the same line endings.
pub fn is_exactly_at(hunk: &Hunk, lines: &Lines, place: usize) -> bool {
    hunk.old_lines().zip(place..).all(|(line, index)| {
        let ending = (!line.is_unended).then_some(if line.has_cr { Ending::CrLf } else { Ending::Lf });
        index < lines.count() && lines.content(index) == line.text.as_bytes() && lines.ending(index) == ending
    })
}

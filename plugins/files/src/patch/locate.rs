//! Finds the one place in a file where each hunk belongs, or says why there is none.
//!
//! A hunk that `git apply` takes goes where git puts it. For any other whose lines occur more than
//! once, a place is chosen only if something singles it out: an anchor's block, the end of the file,
//! the line number, or being the only one after the previous hunk. Being first or nearest is not enough.

use std::cell::RefCell;
use std::collections::HashMap;

use super::git_rule::Placed;
use super::hunk::Hunk;
use super::index::Index;
use super::likeness::{Likeness, is_word};
use crate::text::{Lines, describe_nearest};
use crate::wording::{count, line_numbers};

/// Locates the hunks of one file, in the patch's order.
pub struct Locator<'a> {
    lines: &'a Lines<'a>,
    index: Index<'a>,
    placed: Placed,
    /// By anchor, since many hunks may share one.
    block_ends: RefCell<HashMap<usize, usize>>,
    /// The line after the previous hunk.
    cursor: usize,
    /// How far the previous hunk was from its stated line.
    drift: isize,
}

impl<'a> Locator<'a> {
    pub fn new(lines: &'a Lines<'a>) -> Self {
        Self {
            lines,
            index: Index::new(lines),
            placed: Placed::default(),
            block_ends: RefCell::default(),
            cursor: 0,
            drift: 0,
        }
    }

    /// The index of the hunk's first old line, or of the line to insert before.
    pub fn locate(&mut self, hunk: &Hunk) -> Result<usize, String> {
        let old: Vec<_> = hunk.old_lines().map(|line| line.text).collect();
        let anchors = self.follow(&hunk.anchors)?;
        let places = match self.placed.find(hunk, self.lines, &self.index).filter(|_| anchors.is_empty()) {
            Some(place) => vec![place],
            None if old.is_empty() => self.gaps(hunk, &anchors)?,
            None => self.matches(hunk, &old, &anchors)?,
        };
        let place = self.single_out(&places, hunk).ok_or_else(|| {
            // An insertion is known by its anchor, which is the line before it.
            let numbers: Vec<_> = places.iter().map(|place| place + usize::from(!old.is_empty())).collect();
            format!(
                "it fits {} places ({}). Add context lines, or an `@@ line` from above the one you mean.",
                places.len(),
                line_numbers(&numbers, places.len())
            )
        })?;
        self.placed.add(place, hunk);
        self.cursor = place + old.len();
        if let Some(numbers) = hunk.numbers {
            self.drift = place.wrapping_sub(numbers.start).cast_signed();
        }
        Ok(place)
    }

    /// The lines that the innermost anchor may mean; none if there are no anchors.
    fn follow(&self, anchors: &[&str]) -> Result<Vec<usize>, String> {
        anchors.iter().try_fold(Vec::new(), |outer, anchor| {
            let found = self.search(&[anchor], Likeness::FOR_ANCHORS, &outer, 1);
            found.ok_or_else(|| self.missing("its @@ line is", &[anchor], Likeness::FOR_ANCHORS))
        })
    }

    /// Where a hunk of only added lines may go.
    fn gaps(&self, hunk: &Hunk, anchors: &[usize]) -> Result<Vec<usize>, String> {
        let end = self.lines.count();
        match self.stated(hunk).next() {
            _ if hunk.at_end && hunk.numbers.is_none() => Ok(vec![end]),
            _ if !anchors.is_empty() => Ok(anchors.iter().map(|anchor| anchor + 1).collect()),
            _ if end == 0 => Ok(vec![0]),
            Some(place) if place <= end => Ok(vec![place]),
            Some(_) => {
                Err(format!("its line number is past the file's {}. Add context lines.", count(end, "line")))
            }
            None => Err("nothing says where its lines go. Add context lines, an `@@ line` to insert after, \
                         or `*** End of File`."
                .to_owned()),
        }
    }

    /// Where a hunk's old lines are.
    fn matches(&self, hunk: &Hunk, old: &[&str], anchors: &[usize]) -> Result<Vec<usize>, String> {
        let allowed = |place: &usize| anchors.first().is_none_or(|anchor| anchor <= place);
        let last = self.lines.count().checked_sub(old.len()).filter(|_| hunk.at_end);
        let at_end = last.filter(|&place| self.fits(old, place, Likeness::Loose));
        let as_stated = self.stated(hunk).filter(|&place| self.fits(old, place, Likeness::Exact));
        if let Some(place) = at_end.into_iter().chain(as_stated).find(allowed) {
            return Ok(vec![place]);
        }
        // The context may repeat the anchor, so it may start on the anchor's own line.
        let found = self.search(old, Likeness::FOR_CONTEXT, anchors, 0);
        found.ok_or_else(|| self.missing("its context and - lines are", old, Likeness::FOR_CONTEXT))
    }

    /// The places that the line number may mean, likeliest first.
    fn stated(&self, hunk: &Hunk) -> impl Iterator<Item = usize> {
        let start = hunk.numbers.map(|numbers| numbers.start);
        start.and_then(|start| start.checked_add_signed(self.drift)).into_iter().chain(start)
    }

    fn single_out(&self, places: &[usize], hunk: &Hunk) -> Option<usize> {
        let onward = &places[places.partition_point(|&place| place < self.cursor)..];
        match (places, onward) {
            ([only], _) => Some(*only),
            (_, onward) => {
                let stated = self.stated(hunk).find(|place| places.contains(place));
                stated.or(onward.first().copied().filter(|_| onward.len() == 1))
            }
        }
    }

    /// The closest matches of `wanted` that start at least `gap` lines after one of `anchors`: in
    /// an anchor's block if there are any there, else anywhere below.
    fn search(
        &self,
        wanted: &[&str],
        passes: &[Likeness],
        anchors: &[usize],
        gap: usize,
    ) -> Option<Vec<usize>> {
        let below = |likeness: &Likeness| {
            let first = anchors.first().map_or(0, |anchor| anchor + gap);
            let mut places = match likeness {
                Likeness::Beginning => self.index.beginning_with(wanted[0]),
                _ => self.index.places(wanted),
            };
            places.retain(|&place| place >= first && self.fits(wanted, place, *likeness));
            places
        };
        let in_blocks = |likeness: &Likeness| {
            let mut places = Vec::new();
            let mut found: Option<Vec<usize>> = None;
            for &anchor in anchors {
                let fits = |place: &usize| self.fits(wanted, *place, *likeness);
                match (anchor + gap..anchor + 2).rev().find(fits) {
                    Some(adjacent) => places.push(adjacent),
                    None => {
                        let end = *self
                            .block_ends
                            .borrow_mut()
                            .entry(anchor)
                            .or_insert_with(|| self.block_end(anchor));
                        let found = found.get_or_insert_with(|| below(likeness));
                        let within = &found[found.partition_point(|&place| place < anchor + 2)..];
                        places.extend(within.iter().take_while(|&&place| place < end));
                    }
                }
            }
            places.sort_unstable();
            places.dedup();
            places
        };
        passes.iter().map(in_blocks).chain(passes.iter().map(below)).find(|places| !places.is_empty())
    }

    fn fits(&self, wanted: &[&str], place: usize, likeness: Likeness) -> bool {
        wanted.len() <= self.lines.count().saturating_sub(place)
            && wanted.iter().zip(place..).all(|(text, index)| likeness.holds(self.lines.content(index), text))
    }

    /// The end of what the line `anchor` heads: the lines indented under it or, if there are none,
    /// those up to the next line that begins as it does, like the next `[section]` or `# Title`.
    fn block_end(&self, anchor: usize) -> usize {
        let head = self.lines.content(anchor);
        // A brace on its own line, or the end of a long signature, still belongs to the head.
        let mut below = (anchor + 1..self.lines.count())
            .map(|index| (index, self.lines.content(index)))
            .filter(|(_, line)| !matches!(line.trim_ascii(), [] | [b'{' | b')', ..]))
            .peekable();
        let is_nested = |line: &[u8]| indentation(line) > indentation(head);
        let end = if below.peek().is_some_and(|(_, line)| is_nested(line)) {
            below.find(|(_, line)| !is_nested(line))
        } else {
            below.find(|(_, line)| first_token(line) == first_token(head))
        };
        end.map_or(self.lines.count(), |(index, _)| index)
    }

    fn missing(&self, subject: &str, wanted: &[&str], passes: &[Likeness]) -> String {
        match self.search(wanted, passes, &[], 0) {
            Some(above) => {
                format!("{subject} at line {}, not below the @@ line before. Correct that.", above[0] + 1)
            }
            None => {
                let nearest = describe_nearest(self.lines.text(), &wanted.join("\n"));
                format!("{subject} not in the file; copy from it exactly. {nearest}")
            }
        }
    }
}

fn indentation(line: &[u8]) -> usize {
    line.len() - line.trim_ascii_start().len()
}

/// A line's first word, or its first character if that is punctuation.
fn first_token(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_start();
    let word = line.iter().take_while(|&&byte| is_word(byte)).count();
    &line[..word.max(1).min(line.len())]
}

//! Chooses the part of a task's output that fits in a reply.

use std::ops::Range;

use dsh_sdk::context::reply_bytes;
use dsh_sdk::process::{self, Channel, Status, Task};
use dsh_sdk::{Project, Result};

use crate::decoder::{self, Options, Piece};

/// Room for a few pieces of a long line.
const SHORTEST_VIEW: usize = 4000;

/// How many bytes are read to fill a budget. Progress bars shrink a hundredfold and more.
const WINDOW: u64 = 512 << 10;

#[derive(Default)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// The offset from which to read what comes after this.
    pub next_offset: u64,
    /// How many bytes of output before `next_offset` are not shown.
    pub omitted: u64,
    /// Where the middle begins, if that was left out.
    pub middle: Option<u64>,
}

/// Bytes of output in a reply. The lines around it take the rest.
fn budget() -> usize {
    reply_bytes() as usize * 29 / 30
}

impl Output {
    /// All of the output from `offset`, or else its start and its end. Those are short, since more of a long output's
    /// edges seldom helps.
    pub fn both_ends(project: &Project, task: &Task, offset: u64) -> Result<Self> {
        let size = task.output_size;
        let budget = budget();
        let (mut head, mut tail, next_offset);
        if size.saturating_sub(offset) <= 2 * WINDOW {
            (head, next_offset) = pieces(project, task, offset..size, None)?;
            if length(&head) <= budget {
                return Ok(Self { next_offset, ..Self::default() }.with(head));
            }
            tail = head.clone();
        } else {
            head = pieces(project, task, offset..offset + WINDOW, None)?.0;
            (tail, next_offset) = pieces(project, task, size - WINDOW..size, None)?;
            // The window opened somewhere inside the first line.
            tail.drain(..usize::from(tail.len() > 1));
        }

        // Errors matter most, and are easily buried in the middle of other output.
        let errors = whole_stderr(project, task, offset, budget / 5)?;
        if errors.is_some() {
            head.retain(|piece| piece.channel == Channel::Stdout);
            tail.retain(|piece| piece.channel == Channel::Stdout);
        }
        let errors = errors.unwrap_or_default();
        let budget = (budget / 4).max(SHORTEST_VIEW).min(budget - length(&errors));
        let rest = head.split_off(fitting(head.iter(), budget / 3));
        // The last line that is shown may end long after the other stream's next one starts.
        let resume =
            rest.first().map(|next| next.start).or(head.last().map(|last| last.end)).unwrap_or(offset);
        tail.retain(|piece| head.last().is_none_or(|last| piece.start > last.start));
        tail.drain(..tail.len() - fitting(tail.iter().rev(), budget - length(&head)));

        let omitted = tail.first().map_or(next_offset, |piece| piece.start).saturating_sub(resume);
        let channel =
            rest.first().or(head.last()).or(tail.first()).map_or(Channel::Stdout, |piece| piece.channel);
        let mut output = Self { next_offset, omitted, ..Self::default() }.with(head);
        if omitted > 0 {
            let id = &task.id;
            output.middle = Some(resume);
            output.mark(
                channel,
                &format!(
                    "{omitted} bytes left out; read them with get_task_output task_id={id} offset={resume}"
                ),
            );
        }
        Ok(output.with(tail).with(errors))
    }

    /// As much as fits, going forward from `offset`.
    pub fn page(project: &Project, task: &Task, offset: u64) -> Result<Self> {
        let start = first_kept(project, task, offset)?;
        let omitted = start - offset;
        let mut output = Self { omitted, ..Self::default() };
        if omitted > 0 {
            output.mark(
                Channel::Stdout,
                &format!("{omitted} bytes are gone: a long log keeps only its start and its end"),
            );
        }
        let (mut page, end) = pieces(project, task, start..task.output_size.min(start + WINDOW), None)?;
        let rest = page.split_off(fitting(page.iter(), budget()).max(1).min(page.len()));
        output.next_offset = rest.first().map_or(end, |piece| piece.start);
        Ok(output.with(page))
    }

    fn with(mut self, pieces: Vec<Piece>) -> Self {
        pieces.into_iter().for_each(|piece| self.text(piece.channel).push_str(&piece.text));
        self
    }

    fn mark(&mut self, channel: Channel, remark: &str) {
        let text = self.text(channel);
        end_line(text);
        text.push_str(&format!("[{remark}]\n"));
    }

    fn text(&mut self, channel: Channel) -> &mut String {
        match channel {
            Channel::Stdout => &mut self.stdout,
            Channel::Stderr => &mut self.stderr,
        }
    }
}

pub fn end_line(text: &mut String) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
}

/// All of standard error from `offset`, if the task has written some and it fits in `budget`.
fn whole_stderr(project: &Project, task: &Task, offset: u64, budget: usize) -> Result<Option<Vec<Piece>>> {
    if !(1..=budget as u64).contains(&task.stderr_size) {
        return Ok(None);
    }
    let (errors, _) = pieces(project, task, offset..task.output_size, Some(Channel::Stderr))?;
    Ok((length(&errors) <= budget).then_some(errors))
}

/// `offset` itself or, if it is in the gap of a long log, the end of that gap.
fn first_kept(project: &Project, task: &Task, offset: u64) -> Result<u64> {
    let is_kept = !process::read(project, &task.id, offset, offset.saturating_add(1), None)?.is_empty();
    if is_kept || offset >= task.output_size {
        return Ok(offset);
    }
    let later = process::read(project, &task.id, offset, task.output_size, None)?;
    Ok(later.first().map_or(task.output_size, |chunk| chunk.offset))
}

/// The text in a range of the output, and the offset up to which it goes.
fn pieces(
    project: &Project,
    task: &Task,
    range: Range<u64>,
    only: Option<Channel>,
) -> Result<(Vec<Piece>, u64)> {
    if range.is_empty() {
        return Ok((Vec::new(), range.end));
    }
    let mut chunks = process::read(project, &task.id, range.start, range.end, only)?;
    // A range that the caller picked may start inside a character.
    if let Some(first) = chunks.first_mut().filter(|first| first.offset > 0 && first.offset == range.start) {
        let partial = first.data.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        first.data.drain(..partial);
        first.offset += partial as u64;
    }
    let end = chunks.last().map_or(range.end, |last| last.offset + last.data.len() as u64);
    // Half a character before the log's gap, or before the other stream's bytes, is not waited for.
    let open_ended = end == range.end && (task.status == Status::Running || end < task.output_size);
    let (pieces, held) = decoder::decode(&chunks, Options { terminal: task.tty, open_ended });
    Ok((pieces, held.unwrap_or(end)))
}

fn length(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.text.len()).sum()
}

/// How many of the pieces fit in `budget`.
fn fitting<'a>(pieces: impl Iterator<Item = &'a Piece>, budget: usize) -> usize {
    let mut used = 0;
    let fits = |piece: &&Piece| {
        used += piece.text.len();
        used <= budget
    };
    pieces.take_while(fits).count()
}

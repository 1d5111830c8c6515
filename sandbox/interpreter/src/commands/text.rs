//! `cat`, `head`, `tail`, `wc` and `split`, which work on bytes.

use unicode_width::UnicodeWidthChar;

use super::escape::Escape;
use super::nested::View;
use super::options::Arguments;
use super::run::{Outcome, Run, count};

pub async fn cat(run: &mut Run<'_>) -> Outcome {
    for name in run.operands_or("-") {
        let content = run.read_or_complain(&name).await.unwrap_or_default();
        if run.stdout.is_empty() {
            run.stdout = content;
        } else {
            run.stdout.extend(content);
        }
        if name == "-" {
            run.input = &[];
        }
    }
    if run.arguments.options.is_empty() {
        return Ok(());
    }
    let content = std::mem::take(&mut run.stdout);
    let words = Arguments { operands: Vec::new(), ..run.arguments.clone() }.words();
    let escape = if run.arguments.last_of(&["A", "v", "e", "t"]).is_some() {
        Escape::Nothing
    } else {
        Escape::Invalid
    };
    run.call([vec!["cat".to_owned()], words].concat(), &content, View::escaping(escape)).await.map(drop)
}

/// The part of a content that `head` or `tail` prints.
struct Part {
    sign: Option<char>,
    count: usize,
    /// What ends a line, unless bytes are counted.
    end: Option<u8>,
}

impl Part {
    fn of(arguments: &Arguments) -> Outcome<Self> {
        let key = arguments.last_of(&["n", "c"]).unwrap_or("n");
        let text = arguments.value(key).unwrap_or("10".to_owned());
        Ok(Self {
            sign: text.chars().next().filter(|sign| "+-".contains(*sign)),
            count: count(text.strip_prefix(['+', '-']).unwrap_or(&text))?,
            end: (key == "n").then_some(if arguments.has("z") { 0 } else { b'\n' }),
        })
    }

    /// The length of the first so many lines or bytes, or of the last.
    fn length(&self, content: &[u8], count: usize, from_end: bool) -> usize {
        let Some(end) = self.end else { return count.min(content.len()) };
        let lengths = content.split_inclusive(|byte| *byte == end).map(<[u8]>::len);
        if from_end { lengths.rev().take(count).sum() } else { lengths.take(count).sum() }
    }

    fn head<'a>(&self, content: &'a [u8]) -> &'a [u8] {
        match self.sign {
            Some('-') => &content[..content.len() - self.length(content, self.count, true)],
            _ => &content[..self.length(content, self.count, false)],
        }
    }

    fn tail<'a>(&self, content: &'a [u8]) -> &'a [u8] {
        match self.sign {
            Some('+') => &content[self.length(content, self.count.saturating_sub(1), false)..],
            _ => &content[content.len() - self.length(content, self.count, true)..],
        }
    }
}

/// How much of its input `head` uses up.
pub fn taken_by_head<'a>(arguments: &Arguments, input: &'a [u8]) -> &'a [u8] {
    Part::of(arguments).map_or(&[], |part| part.head(input))
}

pub async fn head(run: &mut Run<'_>) -> Outcome {
    let part = Part::of(&run.arguments)?;
    let files = run.shared.files.clone();
    files.want_of_devices(if part.end.is_none() { part.count } else { 0 });
    let mut ran_dry = false;
    print_parts(run, |content| {
        let head = part.head(content);
        ran_dry |= head.len() == content.len() && (part.end.is_some() || head.len() < part.count);
        head
    })
    .await;
    if ran_dry && run.operands_or("-") == ["-"] && files.has_read_endless() {
        return run.cannot("read more than 1 MiB of a device, except by `head -c SIZE DEVICE` or `dd`");
    }
    Ok(())
}

pub async fn tail(run: &mut Run<'_>) -> Outcome {
    // The form of old: `tail +2 file`.
    if run
        .arguments
        .operands
        .first()
        .is_some_and(|first| first.starts_with('+') && first.parse::<u64>().is_ok())
    {
        let from = run.arguments.operands.remove(0);
        run.arguments.set("n", Some(from));
    }
    let part = Part::of(&run.arguments)?;
    if part.end.is_none() {
        for name in run.operands_or("-") {
            run.stop_at_folder(&name).await?;
        }
    }
    print_parts(run, |content| part.tail(content)).await;
    Ok(())
}

async fn print_parts(run: &mut Run<'_>, mut part_of: impl FnMut(&[u8]) -> &[u8]) {
    let names = run.operands_or("-");
    let has_headings = run.arguments.last_of(&["q", "v"]).map_or(names.len() > 1, |key| key == "v");
    for name in &names {
        let Some(content) = run.read_or_complain(name).await else { continue };
        if has_headings {
            let gap = if run.stdout.is_empty() { "" } else { "\n" };
            run.print_line(&format!("{gap}==> {} <==", if name == "-" { "standard input" } else { name }));
        }
        run.stdout.extend(part_of(&content));
    }
}

pub async fn wc(run: &mut Run<'_>) -> Outcome {
    let mut keys: Vec<&str> = ["l", "w", "m", "c", "L"].into_iter().filter(|key| run.has(key)).collect();
    if keys.is_empty() {
        keys = vec!["l", "w", "c"];
    }
    let names = run.operands_or("-");
    let mut rows = Vec::new();
    let mut size = 0;
    let mut least_width = 1;
    for name in &names {
        let Some(content) = run.read_or_complain(name).await else { continue };
        // The columns are as wide as the files' total size, if that is known beforehand.
        if (name == "-" && !run.has("dsh-input-is-file"))
            || name.starts_with("/dev/")
            || (content.is_empty() && run.is_folder(name).await)
        {
            least_width = 7;
        } else {
            size += content.len();
        }
        rows.push((keys.iter().map(|key| measure(key, &content)).collect::<Vec<_>>(), name.as_str()));
    }
    if names.len() > 1 {
        let total = |(at, key): (usize, &&str)| {
            let column = rows.iter().map(|(counts, _)| counts[at]);
            if *key == "L" { column.max().unwrap_or(0) } else { column.sum() }
        };
        rows.push((keys.iter().enumerate().map(total).collect(), "total"));
    }
    let width = if keys.len() == 1 && names.len() == 1 { 1 } else { size.to_string().len().max(least_width) };
    for (counts, name) in rows {
        let name = run.operands().is_ok().then(|| name.to_owned());
        run.print_line(
            &counts.iter().map(|count| format!("{count:width$}")).chain(name).collect::<Vec<_>>().join(" "),
        );
    }
    Ok(())
}

fn measure(key: &str, content: &[u8]) -> usize {
    let characters = || content.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    match key {
        "l" => memchr::memchr_iter(b'\n', content).count(),
        "m" => characters().count(),
        "w" => {
            let mut was_space = true;
            let visible = characters().filter(|each| each.is_whitespace() || !each.is_control());
            visible
                .filter(|each| std::mem::replace(&mut was_space, each.is_whitespace()) && !was_space)
                .count()
        }
        "L" => {
            let advance = |column: &mut usize, each: char| {
                *column = match each {
                    '\n' | '\r' | '\x0c' => 0,
                    '\t' => (*column + 1).next_multiple_of(8),
                    _ => *column + each.width().unwrap_or(0),
                };
                Some(*column)
            };
            characters().scan(0, advance).max().unwrap_or(0)
        }
        _ => content.len(),
    }
}

pub async fn split(run: &mut Run<'_>) -> Outcome {
    let (name, prefix) = match &run.operands_or("-")[..] {
        [name] => (name.clone(), "x".to_owned()),
        [name, prefix] => (name.clone(), prefix.clone()),
        _ => return Err("extra operand".to_owned()),
    };
    let content = run.read(&name).await.map_err(|why| format!("{name}: {why}"))?;
    let size = count(&run.value("b").or(run.value("l")).unwrap_or("1000".to_owned()))?;
    let part = Part { sign: None, count: size, end: (!run.has("b")).then_some(b'\n') };
    let digits: &[u8] = if run.has("d") { b"0123456789" } else { b"abcdefghijklmnopqrstuvwxyz" };
    let length = run.value("a").map_or(Ok(2), |text| count(&text))?.min(12) as u32;
    let mut rest = &content[..];
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        pieces
            .push(rest.split_off(..part.head(rest).len()).filter(|_| size > 0).ok_or("invalid number: '0'")?);
    }
    // Without `-a`, the last first digit is kept for longer names.
    let names = digits.len().pow(length) / digits.len() * (digits.len() - usize::from(!run.has("a")));
    if pieces.len() > names {
        return run.cannot("split into so many files with suffixes of this length; give a larger -a");
    }
    for (number, piece) in pieces.into_iter().enumerate() {
        let digit = |place| char::from(digits[number / digits.len().pow(place) % digits.len()]);
        let suffix: String = (0..length).rev().map(digit).collect();
        run.write(&format!("{prefix}{suffix}{}", run.value("additional-suffix").unwrap_or_default()), piece)
            .await?;
    }
    Ok(())
}

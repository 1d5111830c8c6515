//! A preset's `initialization`. As in chuk-virtual-shell it is not shell: `echo` adds no newline, and
//! nothing is expanded.

use crate::Seed;
use crate::paths::{join, tidy};

/// Nothing if the step is not understood.
pub fn add(seeds: &mut Vec<Seed>, step: &str, home: &str) -> Option<()> {
    let absolute = |path: &str| {
        let plain = unquote(path);
        let is_odd = plain.is_empty()
            || plain.starts_with('-')
            || plain.contains(['"', '\'', '\\', '$', '`', ';', '&', '|', '{', '*']);
        let relative = plain.strip_prefix("~/").unwrap_or(plain);
        (!is_odd).then(|| {
            tidy(&if relative.starts_with('/') { relative.to_owned() } else { join(home, relative) })
        })
    };
    match step.trim().split_once(' ')? {
        ("mkdir", folders) => {
            let folders = folders.split_whitespace().filter(|word| *word != "-p");
            seeds.extend(
                folders
                    .map(|path| Some(Seed { path: absolute(path)?, text: None }))
                    .collect::<Option<Vec<_>>>()?,
            );
        }
        ("echo", rest) => {
            let (text, path) = rest.rsplit_once('>')?;
            let written = text.strip_suffix('>').unwrap_or(text).trim();
            let is_bare = unquote(written) == written;
            if is_bare
                && (written.contains('>') || ["-e ", "-n "].iter().any(|option| written.starts_with(option)))
            {
                return None;
            }
            let path = absolute(path)?;
            let appends = text.ends_with('>');
            let earlier = seeds.extract_if(.., |seed| seed.path == path).last().and_then(|seed| seed.text);
            let text = unquote(written);
            let text =
                earlier.filter(|_| appends).map_or(text.to_owned(), |earlier| format!("{earlier}\n{text}"));
            seeds.push(Seed { path, text: Some(text) });
        }
        _ => return None,
    }
    Some(())
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

//! Which commands a shell script has, as a person would read it, without running it.

use std::iter::Peekable;
use std::str::Chars;

/// After one of these, and its options, comes another command.
const PREFIXES: &str = "! { if then elif else while until do time sudo doas env exec command builtin nohup nice setsid timeout xargs busybox";

/// Their options that take a value.
const WITH_VALUE: [&str; 7] = ["-u", "-g", "-n", "-s", "-k", "-I", "-P"];

/// These take a script as an argument.
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "eval"];

/// Scripts within scripts are read this deep.
const MAX_DEPTH: usize = 16;

/// Each is its words, from the program on. `sudo ls` gives both that and `ls`.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    scan(&mut script.chars().peekable(), None, 0, &mut commands);
    commands
}

pub fn program(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

type Script<'a> = Peekable<Chars<'a>>;

/// Collects the simple commands up to `end`.
fn scan(script: &mut Script<'_>, end: Option<char>, depth: usize, commands: &mut Vec<Vec<String>>) {
    let (mut words, mut word, mut documents) = (Vec::<String>::new(), None::<String>, Vec::new());
    let mut quoted = false;
    while let Some(character) = script.next().filter(|character| quoted || Some(*character) != end) {
        match character {
            '\\' => script
                .next()
                .filter(|next| *next != '\n')
                .into_iter()
                .for_each(|next| word.get_or_insert_default().push(next)),
            '`' if depth < MAX_DEPTH => scan(script, Some('`'), depth + 1, commands),
            '$' if depth < MAX_DEPTH && script.next_if_eq(&'(').is_some() => {
                scan(script, Some(')'), depth + 1, commands);
            }
            '"' => (quoted, word) = (!quoted, Some(word.unwrap_or_default())),
            _ if quoted => word.get_or_insert_default().push(character),
            '\'' => word.get_or_insert_default().extend(script.by_ref().take_while(|each| *each != '\'')),
            '#' if word.is_none() => while script.next_if(|each| *each != '\n').is_some() {},
            '<' if script.next_if_eq(&'<').is_some() => documents.extend(delimiter(script)),
            ' ' | '\t' | '\r' | '<' | '>' => words.extend(word.take()),
            ';' | '&' | '|' | '(' | ')' | '\n' => {
                words.extend(word.take());
                add(&std::mem::take(&mut words), depth, commands);
                if character == '\n' {
                    documents.drain(..).for_each(|delimiter| skip_document(script, &delimiter));
                }
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    add(&words, depth, commands);
}

/// The word after `<<`. Nothing for a here-string or a shift.
fn delimiter(script: &mut Script<'_>) -> Option<String> {
    script.next_if_eq(&'<').is_none().then_some(())?;
    while script.next_if(|each| "- ".contains(*each)).is_some() {}
    let word = std::iter::from_fn(|| script.next_if(|each| !" \t\r\n;&|<>()".contains(*each)));
    let word: String = word.filter(|each| !"'\"\\".contains(*each)).collect();
    word.starts_with(|first: char| !first.is_ascii_digit()).then_some(word)
}

fn skip_document(script: &mut Script<'_>, delimiter: &str) {
    while script.peek().is_some()
        && script.by_ref().take_while(|each| *each != '\n').collect::<String>().trim() != delimiter
    {}
}

/// Adds the command, and any that it runs in turn.
fn add(mut words: &[String], depth: usize, commands: &mut Vec<Vec<String>>) {
    let mut prefixes = 0;
    while let [first, rest @ ..] = words {
        words = match first.as_str() {
            option if WITH_VALUE.contains(&option) => rest.get(1..).unwrap_or_default(),
            word if word.contains('=')
                || word.starts_with(|first: char| first == '-' || first.is_ascii_digit()) =>
            {
                rest
            }
            word => {
                commands.push(words.to_vec());
                if SHELLS.contains(&program(word)) && depth < MAX_DEPTH {
                    let inner = rest.iter().skip_while(|word| word.starts_with('-')).cloned();
                    scan(
                        &mut inner.collect::<Vec<_>>().join(" ").chars().peekable(),
                        None,
                        depth + 1,
                        commands,
                    );
                }
                prefixes += 1;
                if prefixes > MAX_DEPTH || !PREFIXES.split(' ').any(|prefix| prefix == program(word)) {
                    return;
                }
                rest
            }
        };
    }
}

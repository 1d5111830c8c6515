//! The operator's list of blocked commands. It reads a script as a person would, without running it,
//! so it stops accidents and not intent.

use std::iter::Peekable;
use std::str::Chars;

use serde::Deserialize;

use super::security::Security;

/// After one of these, and its options, comes another command.
const PREFIXES: &str = "! { if then elif else while until do time sudo doas env exec command builtin nohup nice setsid timeout xargs busybox";

/// Their options that take a value.
const WITH_VALUE: [&str; 7] = ["-u", "-g", "-n", "-s", "-k", "-I", "-P"];

/// These take a script as an argument.
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "eval"];

/// Scripts within scripts are read this deep.
const MAX_DEPTH: usize = 16;

/// A program, and words that must be among its arguments, in order.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Rule(Vec<String>);

impl Security {
    /// The first rule that the script breaks.
    pub fn blocks(&self, script: &str) -> Option<String> {
        let rules = self.blocked_commands.as_ref().filter(|rules| !rules.is_empty())?;
        let mut commands = Vec::new();
        scan(&mut script.chars().peekable(), None, 0, &mut commands);
        let rule = rules.iter().find(|rule| commands.iter().any(|command| rule.matches(command)))?;
        Some(rule.0.join(" "))
    }
}

impl Rule {
    fn matches(&self, command: &[String]) -> bool {
        let (mut wanted, mut words) = (self.0.iter(), command.iter());
        wanted.next().map(|name| program(name)) == words.next().map(|name| program(name))
            && wanted.all(|wanted| words.any(|word| word == wanted))
    }
}

impl TryFrom<String> for Rule {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let words: Vec<String> = text.split_whitespace().map(str::to_owned).collect();
        if words.is_empty() { Err("a blocked command cannot be empty") } else { Ok(Self(words)) }
    }
}

fn program(path: &str) -> &str {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_told_from_mere_words() {
        let security: Security =
            toml::from_str("blocked_commands = ['git push', 'shutdown', 'rm -rf /']").unwrap();
        for (script, blocked) in [
            ("git push", true),
            ("cd x && /usr/bin/git -C y push origin", true),
            ("if true; then A=1 sudo -u root env B=2 timeout 5 shutdown; fi", true),
            ("echo \"now: $(shut\\down)\"", true),
            ("echo `git \"push\"`", true),
            ("bash -lc 'ls; rm -rf /'", true),
            ("echo $((1 << 2))\n(shutdown)", true),
            ("cat <<-'END'\ntext\nEND\ngit \\\n push", true),
            ("cat <<END >notes\nshutdown\nEND", false),
            ("echo shutdown 'git push' \"; shutdown\" # ; shutdown", false),
            ("git commit -m 'push it'; git pull", false),
            ("rm -rf /tmp/x; ./shutdown.sh", false),
            (&"$(".repeat(100_000), false),
        ] {
            assert_eq!(security.blocks(script).is_some(), blocked, "{script:.80}");
        }
    }
}

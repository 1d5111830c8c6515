//! Which commands a shell script has, as a person would read it, without running it.

pub mod walk;

use std::collections::BTreeSet;

use bashkit::parser::{Command, ParseOptions, Parser, RedirectKind, Script};

use walk::{Node, Walk};

/// Programs that run the command in their arguments: each with its options that take a value, and how many operands
/// of its own come first.
const WRAPPERS: [(&str, &str, usize); 17] = [
    ("sudo", "-u -g -h -p -C -D -R -r -t -T -U --user --group --host --prompt --chdir", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C --unset --chdir", 0),
    ("exec", "-a", 0),
    ("command", "", 0),
    ("builtin", "", 0),
    ("nohup", "", 0),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c -n", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o", 0),
    ("timeout", "-s -k --signal --kill-after", 1),
    ("flock", "-w -E", 1),
    ("xargs", "-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter", 0),
    ("watch", "-n --interval", 0),
    ("busybox", "", 0),
];

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "su"];

/// Scripts within scripts, and wrappers around wrappers, are read this deep.
const MAX_DEPTH: usize = 16;

/// Inner scripts are read until they and their words come to this many times the whole, or to `MIN_ROOM` bytes.
const MAX_GROWTH: usize = 4 * MAX_DEPTH;
const MIN_ROOM: usize = 1 << 20;

#[derive(Default)]
pub struct ParsedScript {
    /// Each is its words, from the program on. `sudo ls` gives both that and `ls`.
    pub commands: Vec<Vec<String>>,
    /// Whether some of it could not be parsed, and so may have more.
    pub is_partial: bool,
}

impl ParsedScript {
    pub fn of(script: &str) -> Self {
        let mut parsed = Self::default();
        let mut room = script.len().saturating_mul(MAX_GROWTH).max(MIN_ROOM);
        // A level at a time, so that a script which is reached in many ways is read once in each.
        let mut waiting = BTreeSet::from([script.to_owned()]);
        for _ in 0..=MAX_DEPTH {
            for script in std::mem::take(&mut waiting) {
                if room == 0 {
                    return Self { is_partial: true, ..parsed };
                }
                let known = parsed.commands.len();
                parsed.add_script(&script, &mut waiting);
                let added: usize = parsed.commands[known..].iter().flatten().map(String::len).sum();
                room = room.saturating_sub(script.len() + added);
            }
        }
        parsed.is_partial |= !waiting.is_empty();
        parsed
    }

    /// The scripts that it runs go to `inner`.
    fn add_script(&mut self, script: &str, inner: &mut BTreeSet<String>) {
        let (tree, is_whole) = parse(script);
        let is_cut = Walk::over(&tree.commands, |node| {
            if let Node::Command(Command::Simple(simple)) = node {
                let words: Vec<String> =
                    [&simple.name].into_iter().chain(&simple.args).map(ToString::to_string).collect();
                if self.add_command(&words, inner, 0) {
                    let inputs = simple.redirects.iter().filter(|redirect| {
                        matches!(
                            redirect.kind,
                            RedirectKind::HereDoc | RedirectKind::HereDocStrip | RedirectKind::HereString
                        )
                    });
                    inner.extend(inputs.map(|input| input.target.to_string()));
                }
            }
        })
        .is_cut;
        self.is_partial |= is_cut || !is_whole;
    }

    /// Returns whether it runs its input as a script.
    fn add_command(&mut self, words: &[String], inner: &mut BTreeSet<String>, depth: usize) -> bool {
        let Some((name, arguments)) = words.split_first().filter(|(name, _)| !name.is_empty()) else {
            return false;
        };
        self.commands.push(words.to_vec());
        if depth >= MAX_DEPTH {
            self.is_partial = true;
            return false;
        }
        let only_describes = arguments.first().is_some_and(|first| first == "-v" || first == "-V");
        let mut runs_input = false;
        match program(name) {
            "command" if only_describes => {}
            "eval" => inner.extend([arguments.join(" ")]),
            "find" => {
                for action in arguments.split(|word| word.starts_with("-exec") || word == "-ok").skip(1) {
                    runs_input |= self.add_command(action, inner, depth + 1);
                }
            }
            shell if SHELLS.contains(&shell) => {
                let is_option = |word: &&String| word.starts_with('-');
                let mut after = arguments
                    .iter()
                    .skip_while(|word| !(is_option(word) && word.contains('c') && !word.starts_with("--")));
                let script = after.find(|word| !is_option(word));
                runs_input = script.is_none();
                inner.extend(script.cloned());
            }
            other => {
                if let Some((_, with_value, operands)) = WRAPPERS.iter().find(|(name, ..)| *name == other) {
                    let wrapped = after_options(arguments, with_value).get(*operands..).unwrap_or_default();
                    runs_input = self.add_command(wrapped, inner, depth + 1);
                }
            }
        }
        runs_input
    }
}

/// What can be parsed of it, and whether that is all.
pub fn parse(script: &str) -> (Script, bool) {
    let attempt = |extglob| {
        let options = ParseOptions { extglob, ..ParseOptions::default() };
        let (tree, error) = Parser::with_fuel(script, usize::MAX).with_options(options).parse_recovering();
        (tree, error.is_none())
    };
    Some(attempt(false)).filter(|(_, is_whole)| *is_whole).unwrap_or_else(|| attempt(true))
}

pub fn program(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Without options and assignments at the front.
fn after_options<'a>(mut words: &'a [String], with_value: &str) -> &'a [String] {
    while let Some((word, rest)) =
        words.split_first().filter(|(word, _)| word.starts_with('-') || word.contains('='))
    {
        // In `-nu root` the last letter takes the value, unless an earlier one has taken the rest of the word.
        let is_valued = |option: &str| with_value.split(' ').any(|each| each == option);
        let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-')).unwrap_or_default();
        let first_valued = letters.find(|letter| is_valued(&format!("-{letter}")));
        let takes_next = is_valued(word) || first_valued.is_some_and(|at| at + 1 == letters.len());
        words = rest.get(usize::from(takes_next)..).unwrap_or_default();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_is_reached_in_many_ways_is_not_read_for_each() {
        let shells = r" -exec sh \;".repeat(10);
        let documents = (0..8).fold("git push".to_owned(), |inner, level| {
            format!("find .{shells} <<'E{level}'\n{inner}\nE{level}")
        });
        let evals = (0..12).fold("git push".to_owned(), |inner, _| format!("eval $({inner})"));
        for script in [documents, evals] {
            let ParsedScript { commands, .. } = ParsedScript::of(&script);
            assert!(commands.iter().any(|words| words.join(" ") == "git push"), "{script}");
            assert!(commands.len() < 1000, "{} in {script}", commands.len());
        }
    }

    #[test]
    fn a_script_that_outgrows_its_room_is_partial() {
        let script = (0..12).fold("x".repeat(20_000), |inner, _| format!("eval $({inner})"));
        let ParsedScript { commands, is_partial } = ParsedScript::of(&script);
        let bytes: usize = commands.iter().flatten().map(String::len).sum();
        assert!(is_partial && bytes < 2 * MAX_GROWTH * script.len(), "{bytes}");
    }
}

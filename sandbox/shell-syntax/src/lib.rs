//! Which commands a shell script has, as a person would read it, without running it.

pub mod walk;

use bashkit::parser::{Command, ParseOptions, Parser, RedirectKind, Script, SimpleCommand};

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
        parsed.add_script(script, 0);
        parsed
    }

    fn add_script(&mut self, script: &str, depth: usize) {
        let (tree, is_whole) = parse(script);
        let is_cut = Walk::over(&tree.commands, |node| {
            if let Node::Command(Command::Simple(simple)) = node {
                let words: Vec<String> =
                    [&simple.name].into_iter().chain(&simple.args).map(ToString::to_string).collect();
                self.add_command(&words, simple, depth);
            }
        })
        .is_cut;
        self.is_partial |= is_cut || !is_whole;
    }

    fn add_command(&mut self, words: &[String], whole: &SimpleCommand, depth: usize) {
        let Some((name, arguments)) = words.split_first().filter(|(name, _)| !name.is_empty()) else {
            return;
        };
        self.commands.push(words.to_vec());
        if depth >= MAX_DEPTH {
            self.is_partial = true;
            return;
        }
        let only_describes = arguments.first().is_some_and(|first| first == "-v" || first == "-V");
        match program(name) {
            "command" if only_describes => {}
            "eval" => self.add_script(&arguments.join(" "), depth + 1),
            "find" => {
                for action in arguments.split(|word| word.starts_with("-exec") || word == "-ok").skip(1) {
                    self.add_command(action, whole, depth + 1);
                }
            }
            shell if SHELLS.contains(&shell) => {
                let is_option = |word: &&String| word.starts_with('-');
                let mut after = arguments
                    .iter()
                    .skip_while(|word| !(is_option(word) && word.contains('c') && !word.starts_with("--")));
                let inputs = whole.redirects.iter().filter(|redirect| {
                    matches!(
                        redirect.kind,
                        RedirectKind::HereDoc | RedirectKind::HereDocStrip | RedirectKind::HereString
                    )
                });
                match after.find(|word| !is_option(word)) {
                    Some(script) => self.add_script(script, depth + 1),
                    None => inputs.for_each(|input| self.add_script(&input.target.to_string(), depth + 1)),
                }
            }
            other => {
                if let Some((_, with_value, operands)) = WRAPPERS.iter().find(|(name, ..)| *name == other) {
                    let wrapped = after_options(arguments, with_value).get(*operands..).unwrap_or_default();
                    self.add_command(wrapped, whole, depth + 1);
                }
            }
        }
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

//! What a script's tree holds that the interpreter would get wrong, and what to put there.

use std::collections::BTreeSet;

use bashkit::parser::{
    Command, CompoundCommand, ParameterOp, Parser, Redirect, RedirectKind, Script, SimpleCommand, Word,
    WordPart,
};
use dsh_shell_syntax::program;
use dsh_shell_syntax::walk::{Node, Walk};

use super::AS_UMASK;
use super::checks::{MAX_EXPANSION, MAX_REPEATS, MAX_TRIMMED};
use super::input::Readers;
use super::place::{Need, unmarked};
use crate::commands::table;

/// Beyond this the interpreter leaves a range unexpanded, or cuts a product short.
const MAX_WORDS: u128 = 10_000;

const NUMBERED_INPUT: &str =
    "read descriptors that are opened after `done` or `}` like this; open them first, as in `exec 3< file`";

/// Last names of files. Nothing stands for one that is known only as the script runs.
#[derive(Default)]
pub struct Names(BTreeSet<Option<String>>);

impl Names {
    pub fn extend(&mut self, more: impl IntoIterator<Item = Option<String>>) {
        self.0.extend(more);
    }

    pub fn may_have(&self, name: &str) -> bool {
        self.0.contains(&None) || self.0.contains(&Some(name.to_owned()))
    }
}

#[derive(Default)]
pub struct Findings {
    pub needs: Vec<Need>,
    /// What no edit can mend.
    pub refusal: Option<String>,
    /// For [`Names`].
    pub commands: Vec<Option<String>>,
    pub redirected: Vec<Option<String>>,
    /// Each with its source.
    pub functions: Vec<(String, String)>,
    pub calls_umask: bool,
    pub may_read_input: bool,
    pub reads_input: bool,
    uses_umask: bool,
    is_inner: bool,
    sends_output_away: bool,
    /// The descriptors that a compound command opens for reading.
    opened_around: BTreeSet<String>,
    /// Words that get no brace expansion.
    documents: BTreeSet<*const Word>,
}

/// Without its quotes, as far as that is known beforehand.
pub fn plain(word: &Word) -> String {
    unmarked(&word.to_string())
}

fn last_name(word: &Word) -> Option<String> {
    Some(program(&plain(word)).to_owned()).filter(|name| !name.contains(['$', '`', '*', '?', '[']))
}

impl Findings {
    pub fn of(script: &Script, uses_umask: bool, is_inner: bool) -> Self {
        let mut findings = Self { uses_umask, is_inner, ..Self::default() };
        let mut readers = Readers::default();
        let is_cut = Walk::over(&script.commands, |node| {
            readers.visit(node);
            match node {
                Node::Command(command) => findings.command(command),
                Node::Word(word) => findings.word(word),
                Node::End(_) => {}
            }
        })
        .is_cut;
        if is_cut {
            findings.refusal = Some("check expansions that are nested so deeply".to_owned());
        }
        findings.may_read_input = readers.may_read();
        findings.reads_input = readers.surely_reads();
        findings.needs.extend(readers.needs(is_inner));
        findings
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Function(function) if function.name == "command_not_found_handle" => {
                self.refuse("call command_not_found_handle")
            }
            Command::Function(function) => self
                .functions
                .extend(function.source.clone().map(|source| (unmarked(&function.name), source))),
            Command::Compound(compound, redirects) => {
                self.redirects(redirects);
                let inputs = || {
                    redirects.iter().filter(|it| it.kind == RedirectKind::Input).map(|it| it.fd.unwrap_or(0))
                };
                self.opened_around
                    .extend(inputs().filter(|number| *number > 0).map(|number| number.to_string()));
                if inputs().count() > 1 {
                    self.refuse(NUMBERED_INPUT);
                }
                match compound {
                    CompoundCommand::Conditional(words) => self.condition(words, true),
                    CompoundCommand::Arithmetic(text) => self.arithmetic(text),
                    CompoundCommand::Case(case) => {
                        let patterns = case.cases.iter().flat_map(|item| &item.patterns);
                        self.matched(&case.word, &patterns.map(plain).collect::<String>());
                    }
                    _ => {}
                }
            }
            Command::Pipeline(_) | Command::List(_) => {}
        }
    }

    fn simple(&mut self, command: &SimpleCommand) {
        self.redirects(&command.redirects);
        self.commands.push(last_name(&command.name));
        let name = plain(&command.name);
        match name.as_str() {
            "[" | "test" => self.condition(&command.args, false),
            // With several counts, its columns are narrower if it knows the size beforehand.
            "wc" if command.redirects.iter().any(|it| it.kind == RedirectKind::Input)
                && !matches!(&command.args[..], [option] if plain(option).len() == 2) =>
            {
                self.needs.push(Need::around(&command.name, "", " --dsh-input-is-file"));
            }
            "exec" if command.args.is_empty() => {
                for it in command.redirects.iter().filter(|it| it.fd.unwrap_or(1) <= 2 && it.fd_var.is_none())
                {
                    let is_to_file = matches!(
                        it.kind,
                        RedirectKind::Output | RedirectKind::Append | RedirectKind::OutputBoth
                    );
                    let is_back = it.kind == RedirectKind::DupOutput
                        && !["1", "2", "-"].contains(&plain(&it.target).as_str());
                    self.sends_output_away |= is_to_file && plain(&it.target) != "/dev/null";
                    // The output in between is lost.
                    if self.sends_output_away && (self.is_inner || is_back) {
                        self.refuse(
                            "redirect output with `exec` in a script file, or take that back; \
                            use `{ …; } > file`",
                        );
                    }
                }
            }
            "umask" => {
                self.calls_umask = true;
                self.needs.push(Need::around(&command.name, &format!("eval {AS_UMASK} "), ""));
            }
            _ => {}
        }
        self.refuse_output_to_input(&name, command);
    }

    fn refuse_output_to_input(&mut self, name: &str, command: &SimpleCommand) {
        let targets = |kinds: &[RedirectKind]| -> Vec<String> {
            command
                .redirects
                .iter()
                .filter(|it| kinds.contains(&it.kind))
                .map(|it| plain(&it.target).trim_start_matches("./").to_owned())
                .collect()
        };
        let written = targets(&[RedirectKind::Output, RedirectKind::Clobber]);
        if written.is_empty() {
            return;
        }
        let words: Vec<String> =
            command.args.iter().map(|word| plain(word).trim_start_matches("./").to_owned()).collect();
        let read = [table::inputs(name, &words), targets(&[RedirectKind::Input])].concat();
        if let Some(file) = written
            .iter()
            .find(|file| read.contains(file) && !file.starts_with("/dev/") && !file.contains("$("))
        {
            self.refusal = Some(format!(
                "send `{name}`'s output to its own input {file}, which bash would empty first; write to another file"
            ));
        }
    }

    fn redirects(&mut self, redirects: &[Redirect]) {
        let count = |is_one: fn(&&Redirect) -> bool| redirects.iter().filter(is_one).count();
        if count(|it| {
            matches!(it.kind, RedirectKind::Output | RedirectKind::Append)
                && it.fd.unwrap_or(1) == 1
                && it.fd_var.is_none()
        }) > 1
        {
            self.refuse("redirect one command's output twice");
        } else if count(|it| it.kind == RedirectKind::DupOutput && plain(&it.target) != "-") > 2 {
            self.refuse("swap descriptors");
        }
        for Redirect { kind, target, .. } in redirects {
            match kind {
                RedirectKind::ReadWrite => self.refuse("open a file with `<>`"),
                RedirectKind::Input => self.redirected.push(last_name(target)),
                RedirectKind::HereDoc | RedirectKind::HereDocStrip | RedirectKind::HereString => {
                    self.documents.insert(std::ptr::from_ref(target));
                }
                RedirectKind::DupInput if self.opened_around.contains(&plain(target)) => {
                    self.refuse(NUMBERED_INPUT)
                }
                RedirectKind::DupInput | RedirectKind::DupOutput => {}
                _ if !self.uses_umask
                    || plain(target).starts_with("/dev/")
                    || plain(target).starts_with(">(") => {}
                _ => self.needs.push(Need::around(target, "", "$(__dsh_check umask)")),
            }
        }
    }

    /// Between double brackets the interpreter has few tests on files, and takes an empty name for the current
    /// directory.
    fn condition(&mut self, words: &[Word], is_double: bool) {
        let text = |at: usize| words.get(at).map(plain).unwrap_or_default();
        for (at, operand) in words.iter().enumerate().skip(1).filter(|(at, _)| !words[at - 1].quoted) {
            let operator = text(at - 1);
            let left = at.checked_sub(2).map(|left| &words[left]);
            let starts_term = left.is_none_or(|left| ["!", "(", "&&", "||"].contains(&plain(left).as_str()));
            let is_unary =
                starts_term && (at + 1 == words.len() || [")", "&&", "||"].contains(&text(at + 1).as_str()));
            let may_be_empty = text(at).contains('$') || text(at).is_empty();
            let (left, test) = match (operator.as_str(), left) {
                ("==" | "=" | "!=", Some(left)) if is_double => {
                    self.matched(left, &text(at));
                    continue;
                }
                ("-ef", Some(_)) => (left, r#"__dsh_check same "$__dsh_a""#.to_owned()),
                _ if !is_double => continue,
                ("-nt" | "-ot", Some(_)) => (left, format!(r#"test "$__dsh_a" {operator}"#)),
                ("-f" | "-z" | "-n" | "-v" | "-t", _) => continue,
                ("-a" | "-e" | "-d" | "-s", _) if !may_be_empty => continue,
                ("-a", _) if is_unary => (None, "test -e".to_owned()),
                _ if is_unary && operator.len() == 2 && operator.starts_with('-') => {
                    (None, format!("test {operator}"))
                }
                _ => continue,
            };
            self.needs.extend(left.map(|left| Need::around(left, r#"-n "$(__dsh_a="#, "")));
            let before = if left.is_some() { "__dsh_b=" } else { r#"-n "$(__dsh_b="# };
            let after = format!(r#"; {test} "$__dsh_b" && echo y)""#);
            self.needs.push(Need { replaced: operator, ..Need::around(operand, before, &after) });
        }
    }

    fn matched(&mut self, subject: &Word, pattern: &str) {
        if has_repeats(pattern) {
            let after = format!(r#"; __dsh_check repeats {} "$__dsh_a")""#, hex::encode(pattern));
            self.needs.push(Need::around(subject, r#""$(__dsh_a="#, &after));
        }
    }

    fn word(&mut self, word: &Word) {
        if !word.quoted
            && !self.documents.contains(&std::ptr::from_ref(word))
            && count_of_words(word) > MAX_WORDS
        {
            self.refusal =
                Some(format!("make over {MAX_WORDS} words from braces; use $(seq …) or for ((…))"));
        }
        for part in &word.parts {
            match part {
                WordPart::ParameterExpansion { name, operator, operand, .. } => {
                    self.expansion(name, operator, &unmarked(operand))
                }
                WordPart::ArithmeticExpansion(text) => self.arithmetic(text),
                WordPart::Transformation { operator: 'A', .. } => self.refuse("expand `@A`; use declare -p"),
                WordPart::Variable(name)
                    if name == "BASH_COMMAND" && !self.documents.contains(&std::ptr::from_ref(word)) =>
                {
                    self.needs.push(Need::around(word, "", "$(__dsh_check lacks BASH_COMMAND)"));
                }
                _ => {}
            }
        }
    }

    /// There the interpreter replaces nothing in a value, but it does in a substitution.
    fn arithmetic(&mut self, text: &str) {
        for part in Some(text)
            .filter(|text| text.contains("${"))
            .iter()
            .flat_map(|text| Parser::parse_word_string(text).parts)
        {
            if let WordPart::ParameterExpansion {
                name,
                operator: ParameterOp::ReplaceFirst { .. } | ParameterOp::ReplaceAll { .. },
                ..
            } = part
            {
                self.needs.push(Need {
                    after: r#"")"#.to_owned(),
                    ..Need::before_expansion(format!("${{{name}/"), r#"$(printf %s ""#)
                });
            }
        }
    }

    fn refuse(&mut self, what: &str) {
        self.refusal = Some(what.to_owned());
    }

    /// Adds what expands to nothing, and calls a check if the value is long enough to reach a limit.
    fn expansion(&mut self, marked_name: &str, operator: &ParameterOp, operand: &str) {
        let name = unmarked(marked_name);
        if name.ends_with("[@]")
            || name.ends_with("[*]")
            || ["@", "*", "#", "?", "-", "$", "!"].contains(&name.as_str())
        {
            return;
        }
        let (sign, pattern) = match operator {
            ParameterOp::RemovePrefixShort | ParameterOp::RemovePrefixLong => ('#', operand.to_owned()),
            ParameterOp::RemoveSuffixShort | ParameterOp::RemoveSuffixLong => ('%', operand.to_owned()),
            ParameterOp::ReplaceFirst { pattern, .. } | ParameterOp::ReplaceAll { pattern, .. } => {
                ('/', unmarked(pattern))
            }
            _ => return,
        };
        let is_complex =
            pattern.contains('*') && (pattern.contains(['?', '[']) || pattern.matches('*').count() > 1);
        let (condition, check) = match operator {
            _ if has_repeats(&pattern) => (
                format!(">{MAX_REPEATS}"),
                format!(r#"repeats {} "${{{name}}}" >/dev/null"#, hex::encode(&pattern)),
            ),
            ParameterOp::ReplaceAll { replacement, .. } => (
                format!("*({})>{MAX_EXPANSION}", growth(&pattern, &unmarked(replacement))),
                "replaced".to_owned(),
            ),
            ParameterOp::ReplaceFirst { .. } => (format!(">{MAX_EXPANSION}"), "replaced".to_owned()),
            _ if is_complex || pattern.starts_with('$') => (format!(">={MAX_TRIMMED}"), "trimmed".to_owned()),
            _ => return,
        };
        // The interpreter may run the substitution either way.
        let is_long = format!("${{#{name}}}{condition}");
        let guard =
            format!("${{BASH_VERSINFO[{is_long}?0:9]+$( (({is_long})) && __dsh_check {check} || :)}}");
        self.needs.push(Need::before_expansion(format!("${{{marked_name}{sign}"), &guard));
    }
}

fn has_repeats(pattern: &str) -> bool {
    ["+(", "*("].iter().any(|opening| pattern.split_once(opening).is_some_and(|(_, rest)| rest.contains(')')))
}

/// The most by which a replacement can multiply a value's length, in the shell's arithmetic.
fn growth(pattern: &str, replacement: &str) -> String {
    let matched = if pattern.contains(|each: char| "*?[$\\".contains(each) || each.is_control()) {
        1
    } else {
        pattern.len().max(1)
    };
    let variables = Parser::parse_word_string(replacement).parts.into_iter().filter_map(|part| match part {
        WordPart::Variable(name) => Some(format!("+${{#{name}}}")),
        _ => None,
    });
    replacement.len().div_ceil(matched).max(1).to_string() + &variables.collect::<String>()
}

/// After brace expansion.
fn count_of_words(word: &Word) -> u128 {
    let literals = word
        .parts
        .iter()
        .filter_map(|part| if let WordPart::Literal(text) = part { Some(text) } else { None });
    let groups =
        literals.flat_map(|text| text.split('{').skip(1)).filter_map(|rest| Some(rest.split_once('}')?.0));
    groups.map(choices).fold(1, u128::saturating_mul)
}

/// Of what is between two braces.
fn choices(inside: &str) -> u128 {
    let number = |text: &str| {
        text.parse::<i64>().ok().or_else(|| text.parse::<char>().ok().map(|letter| u32::from(letter).into()))
    };
    match inside.split("..").map(number).collect::<Vec<_>>()[..] {
        [Some(first), Some(last)] => u128::from(first.abs_diff(last)) + 1,
        [Some(first), Some(last), Some(step)] => {
            u128::from(first.abs_diff(last) / step.unsigned_abs().max(1)) + 1
        }
        _ => inside.split(',').count() as u128,
    }
}

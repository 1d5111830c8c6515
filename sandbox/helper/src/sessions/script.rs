//! The shell source that surrounds a command. The command itself is never part of it: it is a file
//! of its own, which the shell sources.
//!
//! The driver lists the shell's variables, waits for the prelude, which restores a session, runs
//! the command, and dumps the state. The dump is fields ended by NUL: the first list of variables;
//! then, after an empty field, the directory, variables, functions and aliases.

use std::os::fd::RawFd;

use super::ShellState;

pub const DRIVER_FD: RawFd = 60;
pub const PRELUDE_FD: RawFd = 61;
pub const DUMP_FD: RawFd = 62;
pub const COMMAND_FD: RawFd = 63;

/// The prefix of the driver's own variables.
pub const PRIVATE: &str = "__dsh_";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Bash,
    /// Such shells cannot print their functions, so sessions do not keep those.
    Posix,
}

impl Dialect {
    /// Reaches a built-in command even if a function has taken its name.
    fn builtin(self) -> &'static str {
        match self {
            Self::Bash => "builtin",
            Self::Posix => "command",
        }
    }
}

/// One line, so that it is parsed before the command can define an alias.
pub fn driver(dialect: Dialect) -> String {
    let b = dialect.builtin();
    // `$0` names the command, as it would a script.
    let bash_setup = format!("BASH_ARGV0=/dev/fd/{COMMAND_FD}; shopt -s expand_aliases");
    let (setup, source, variables, functions, traps) = match dialect {
        Dialect::Bash => {
            (&*bash_setup, "builtin .", "builtin declare -p", "builtin declare -f", "builtin trap - DEBUG")
        }
        // `command .` would keep a syntax error or `set -e` from ending the script.
        Dialect::Posix => (":", ".", "set; command export -p", ":", ":"),
    };
    // Other shells can name only the first ten descriptors.
    let dump_file = if dialect == Dialect::Bash { "&" } else { ">/dev/fd/" };
    let to_dump = format!(">{dump_file}{DUMP_FD} 2>/dev/null");
    let end = format!("{b} printf \"\\000\"");
    let dump = format!(
        "unset -f {b}; {b} set +eux; {traps}; {end}; {b} pwd; {end}; {variables}; {end}; {functions}; {end}; \
         {b} alias; {end}; {PRIVATE}saved=1"
    );
    // The trap covers `exit`, and the last step covers a command that sets a trap of its own.
    format!(
        "{setup}; {{ {variables}; {end}; }} {to_dump}; \
         trap '{{ case ${{{PRIVATE}saved-}} in \"\") {dump};; esac; }} {to_dump}' EXIT; \
         . /dev/fd/{PRELUDE_FD}; {source} /dev/fd/{COMMAND_FD}; \
         {{ {PRIVATE}status=$?; {dump}; }} {to_dump}; {b} exit ${PRIVATE}status\n"
    )
}

/// Restores `state`. If its directory is gone, the command does not run: somewhere else it could
/// do harm. The session moves to a directory that exists, so the next command does.
pub fn prelude(dialect: Dialect, state: &ShellState, working_directory: &str) -> Vec<u8> {
    let b = dialect.builtin();
    let mut script = Vec::new();
    let mut line = |parts: &[&[u8]]| script.extend(parts.concat().iter().chain(b"\n"));

    for name in state.unset.iter().chain(state.variables.keys()) {
        line(&[b"unset -v ", name.as_bytes()]);
    }
    for (name, variable) in &state.variables {
        match (dialect, &variable.declaration, &variable.value) {
            (Dialect::Bash, Some(declaration), _) => line(&[declaration]),
            (_, _, Some(value)) => {
                line(&[
                    if variable.exported { b"export " } else { b"" },
                    name.as_bytes(),
                    b"=",
                    &quote(value),
                ]);
            }
            _ => {}
        }
    }
    if dialect == Dialect::Bash {
        line(&[b"SECONDS=0"]);
        if state.extended_globs || !state.functions.is_empty() {
            // A function that uses extended globs parses only while they are on. Bash prints a few
            // functions in a form that it cannot read; `eval` keeps that from ending the prelude.
            line(&[b"shopt -s extglob; eval ", &quote(&state.functions)]);
            if !state.extended_globs {
                line(&[b"builtin shopt -u extglob"]);
            }
        }
    }

    let wanted = quote(state.directory.as_ref().map_or(working_directory.as_bytes(), |directory| directory));
    // Quoted, so that it is parsed only when it is needed.
    let otherwise =
        quote(&fallback(dialect, state.directory.is_some().then_some(&*wanted), working_directory));
    line(&[b.as_bytes(), b" cd ", &wanted, b" 2>/dev/null || ", b.as_bytes(), b" eval ", &otherwise]);
    match &state.previous_directory {
        Some(previous) => line(&[b"OLDPWD=", &quote(previous)]),
        None => line(&[b"OLDPWD=$PWD"]),
    }

    // On one line with the check, which is thereby parsed before they apply.
    let aliases = state.aliases.iter().map(|alias| [b.as_bytes(), b" alias ", &quote(alias), b"; "].concat());
    line(&[
        &aliases.collect::<Vec<_>>().concat(),
        format!("case ${{{PRIVATE}lost-}} in 1) {b} exit 1;; esac").as_bytes(),
    ]);
    script
}

/// What to do if the session's directory, which is quoted, or else the working directory cannot be entered.
fn fallback(dialect: Dialect, directory: Option<&[u8]>, working_directory: &str) -> Vec<u8> {
    let b = dialect.builtin();
    let home = quote(working_directory.as_bytes());
    let make_home = [b"command -p mkdir -p ", &*home, format!(" && {b} cd ").as_bytes(), &home].concat();
    let complaint = "dsh: cannot enter %s, so the command was not run. The session is now in %s.\\n";
    let give_up = [
        format!("{PRIVATE}lost=1; {b} cd ").as_bytes(),
        &home,
        b" 2>/dev/null || { ",
        &make_home,
        format!("; }} || {b} cd; {b} printf '{complaint}' ").as_bytes(),
        directory.unwrap_or(&home),
        b" \"$PWD\" >&2",
    ]
    .concat();
    if directory.is_some() { give_up } else { [&*make_home, b" || { ", &give_up, b"; }"].concat() }
}

fn quote(text: &[u8]) -> Vec<u8> {
    let parts: Vec<&[u8]> = text.split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

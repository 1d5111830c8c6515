//! Standard input that several commands share, as in `{ head -1; sort; } < file`.
//!
//! In the interpreter only `read` uses any of it up, and only outside a function. So another command that reads it is
//! run by a script which then has `read` take as much.

use std::collections::BTreeSet;

use bashkit::parser::{Command, CompoundCommand, Redirect, RedirectKind, Word};
use dsh_shell_syntax::walk::Node;

use super::needs::plain;
use super::place::{Need, unmarked};
use crate::commands::table;

pub const SHARING_PATH: &str = "/dev/dsh-share-input";
pub const SHARING_SCRIPT: &str = r#""$@"; status=$?; taken=$(__dsh_check taken "$@"); [ "$taken" = 0 ] || read -rN "$taken" _; exit $status"#;

/// Shell commands that leave standard input alone, and tools of which the same is true whatever their arguments.
const NON_READERS: &str = ": [ alias basename cd chmod date declare df dirname du echo exit export expr \
    false find hostname id ln local ls mkdir mktemp printenv printf pwd quota readlink realpath rmdir seq \
    set shift sleep stat test touch tree true type umask uname unset wait which whoami yes";

struct Reader {
    word: Word,
    kind: Kind,
    is_in_loop: bool,
}

#[derive(PartialEq)]
enum Kind {
    Read,
    Tool,
    /// What it uses up cannot be told.
    Function,
    /// The same, if the script that it is given reads at all.
    Shell,
}

/// Commands with one input.
#[derive(Default)]
struct Scope {
    opened_by: Option<*const Command>,
    readers: Vec<Reader>,
    loops: usize,
    /// Whether anything in it might read, as far as the tree tells.
    may_read: bool,
}

#[derive(Default)]
pub struct Readers {
    top: Scope,
    inner: Vec<Scope>,
    piped_into: BTreeSet<*const Command>,
    /// Those that read their caller's input, and the others.
    reading_functions: BTreeSet<String>,
    functions: BTreeSet<String>,
    needs: Vec<Need>,
}

impl Readers {
    pub fn visit(&mut self, node: Node<'_>) {
        match node {
            Node::Command(command) => self.enter(command),
            Node::End(command) => self.leave(command),
            Node::Word(_) => {}
        }
    }

    fn scope(&mut self) -> &mut Scope {
        self.inner.last_mut().unwrap_or(&mut self.top)
    }

    fn enter(&mut self, command: &Command) {
        let has_own_input = self.piped_into.contains(&std::ptr::from_ref(command))
            || match command {
                Command::Simple(simple) => simple.redirects.iter().any(is_input),
                Command::Compound(_, redirects) => redirects.iter().any(is_input),
                Command::Function(_) => true,
                Command::Pipeline(_) | Command::List(_) => false,
            };
        match command {
            Command::Pipeline(pipeline) => {
                self.piped_into.extend(pipeline.commands.iter().skip(1).map(std::ptr::from_ref))
            }
            Command::Simple(simple) if !has_own_input => {
                let name = plain(&simple.name);
                let words = Vec::from_iter(simple.args.iter().map(plain));
                let inputs = table::inputs(&name, &words);
                let is_given_files = !inputs.is_empty()
                    && inputs.iter().all(|it| it != "-" && !it.contains('$') && !it.starts_with("/dev/"));
                let asks = ["cp", "mv", "rm"].contains(&name.as_str());
                let is_quiet = asks
                    && !words.iter().any(|word| word.starts_with(['-', '$']) && word.contains(['i', '$']));
                self.scope().may_read |= !(is_given_files
                    || is_quiet
                    || name.is_empty()
                    || NON_READERS.split(' ').any(|it| it == name));
                let kind = match name.as_str() {
                    "read" | "mapfile" | "readarray"
                        if words.iter().any(|word| word.starts_with('-') && word.contains('u')) =>
                    {
                        return;
                    }
                    "read" => Kind::Read,
                    "bash" | "sh" | "eval" | "source" | "." => Kind::Shell,
                    "mapfile" | "readarray" => Kind::Function,
                    _ if self.reading_functions.contains(&name) => Kind::Function,
                    // A list may bring files.
                    _ if words.iter().any(|word| word.contains("$@") || word.contains("[@]")) => return,
                    _ if !self.functions.contains(&name) && inputs.iter().any(|it| it == "-") => Kind::Tool,
                    _ => return,
                };
                let scope = self.scope();
                scope.readers.push(Reader { word: simple.name.clone(), kind, is_in_loop: scope.loops > 0 });
            }
            Command::Compound(..) | Command::Function(_) if has_own_input => {
                self.inner.push(Scope { opened_by: Some(command), ..Scope::default() });
            }
            _ => {}
        }
        self.scope().loops += usize::from(is_loop(command));
    }

    fn leave(&mut self, command: &Command) {
        self.scope().loops -= usize::from(is_loop(command));
        let Some(scope) = self.inner.pop_if(|scope| scope.opened_by == Some(command)) else { return };
        if let Command::Function(function) = command {
            self.functions.insert(unmarked(&function.name));
            self.reading_functions.extend(scope.reads().then(|| unmarked(&function.name)));
        }
        self.needs.extend(scope.needs(false));
    }

    pub fn surely_reads(&self) -> bool {
        self.top.reads()
    }

    pub fn may_read(&self) -> bool {
        self.top.may_read
    }

    /// An inner script's caller may read on.
    pub fn needs(mut self, is_inner: bool) -> Vec<Need> {
        self.needs.extend(self.top.needs(is_inner));
        self.needs
    }
}

impl Scope {
    fn reads(&self) -> bool {
        self.readers.iter().any(|reader| reader.kind != Kind::Shell)
    }

    fn needs(self, is_read_on: bool) -> impl Iterator<Item = Need> {
        let last = self.readers.len().saturating_sub(1);
        let reads = self.reads();
        self.readers.into_iter().enumerate().filter_map(move |(at, reader)| {
            let is_followed = at < last || reader.is_in_loop;
            match reader.kind {
                Kind::Tool if is_followed || is_read_on => {
                    Some(Need::around(&reader.word, &format!("{SHARING_PATH} "), ""))
                }
                Kind::Function if is_followed => {
                    Some(Need::around(&reader.word, "__dsh_a=$(__dsh_check unshared) ", ""))
                }
                Kind::Shell if is_followed && reads => {
                    Some(Need::around(&reader.word, "__dsh_a=$(__dsh_check lent) ", ""))
                }
                _ => None,
            }
        })
    }
}

fn is_input(redirect: &Redirect) -> bool {
    use RedirectKind::{DupInput, HereDoc, HereDocStrip, HereString, Input};
    redirect.fd.unwrap_or(0) == 0
        && matches!(redirect.kind, Input | DupInput | HereDoc | HereDocStrip | HereString)
}

fn is_loop(command: &Command) -> bool {
    use CompoundCommand::{ArithmeticFor, For, Until, While};
    matches!(command, Command::Compound(For(_) | ArithmeticFor(_) | While(_) | Until(_), _))
}

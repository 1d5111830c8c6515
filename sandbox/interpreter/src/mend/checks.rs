//! `__dsh_check`, the command that mended scripts call.

use crate::commands::options::Arguments;
use crate::commands::run::{Outcome, Run};
use crate::commands::{table, text};

/// Where the interpreter gives up without a word: the length of a value that a pattern trims, that of a replacement's
/// result, and somewhat under the depth to which an extended pattern repeats.
pub const MAX_TRIMMED: usize = 10_000;
pub const MAX_EXPANSION: usize = 10 << 20;
pub const MAX_REPEATS: usize = 40;

/// On longer text an extended pattern may also run out of steps.
const MAX_MATCHED: usize = 300;

pub async fn check(run: &mut Run<'_>) -> Outcome {
    let words = run.operands()?;
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        // Every command takes the umask from its environment as it starts.
        ["umask"] => {}
        ["same", one, other] => run.exit_code = (!run.is_same_file(one, other).await).into(),
        ["taken", name, ..] if !table::inputs(name, &words[2..]).iter().any(|it| it == "-") => {
            run.print_line("0")
        }
        ["taken", name @ ("sed" | "grep"), ref rest @ ..]
            if !run.input.is_empty() && rest.iter().any(|word| ends_early(name, word)) =>
        {
            return run.cannot(&format!(
                "tell how much of its input this `{name}` leaves to the next command; use head or read"
            ));
        }
        ["taken", name, ..] => {
            let head = table::named(name).filter(|_| name == "head");
            let arguments = head.and_then(|head| Arguments::parse(head.options, &words[2..]).ok());
            let taken = arguments.map_or(run.input, |arguments| text::taken_by_head(&arguments, run.input));
            run.print_line(&String::from_utf8_lossy(taken).chars().count().to_string());
        }
        ["lacks", name] => return run.cannot(&format!("tell ${name}")),
        ["unshared"] if run.input.is_empty() => {}
        ["unshared"] => return run.cannot(super::UNSHARED),
        ["lent"] => run.shared.mender.lend_input(!run.input.is_empty()),
        ["trimmed"] => {
            return run.cannot(&format!(
                "trim a value of {MAX_TRIMMED} characters or more by such a pattern; use sed"
            ));
        }
        ["replaced"] => return run.cannot("replace in a value where the result might pass 10 MiB; use sed"),
        ["repeats", pattern, subject] if may_repeat_too_often(&from_hex(pattern), subject) => {
            return run.cannot("match `+(…)` or `*(…)` against text as long as this; use `=~`");
        }
        ["repeats", _, subject] => run.stdout.extend(subject.bytes()),
        _ => return Err("this command is only for dsh's own use".to_owned()),
    }
    Ok(())
}

fn ends_early(name: &str, word: &str) -> bool {
    if name == "sed" {
        word.trim_end_matches([';', '}']).ends_with(['q', 'Q'])
    } else {
        word.starts_with("-m")
    }
}

fn from_hex(digits: &str) -> String {
    String::from_utf8_lossy(&hex::decode(digits).unwrap_or_default()).into_owned()
}

/// A last newline counts too, since it would not come back through a substitution.
fn may_repeat_too_often(pattern: &str, subject: &str) -> bool {
    let groups = pattern.match_indices('(').filter(|(at, _)| pattern[..*at].ends_with(['+', '*']));
    let repeats = |(at, _): (usize, &str)| {
        let group = pattern[at + 1..].split(')').next().unwrap_or_default();
        let is_simple = !group.contains(['(', '$', '*', '?', '+', '^', '{', '"', '\'']);
        let once = if is_simple { group.replace("[!", "[^") } else { ".".to_owned() };
        regex::Regex::new(&format!("(?s)(?:{once}){{{MAX_REPEATS}}}"))
            .ok()
            .is_none_or(|regex| regex.is_match(subject))
    };
    subject.len() > MAX_MATCHED
        || subject.ends_with('\n')
        || (subject.len() >= MAX_REPEATS && groups.into_iter().any(repeats))
}

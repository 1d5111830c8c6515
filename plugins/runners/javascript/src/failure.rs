//! Words an uncaught exception for the script's author.

use std::error::Error;
use std::iter;

use boa_engine::error::RuntimeLimitError;
use boa_engine::{Context, JsError};

use crate::parse::FILE_NAME;

const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_FRAMES: usize = 5;

/// The engine gives a backtrace only as text, with this before each frame.
const FRAME: &str = "\n    at ";

/// The message, then the innermost frames that are in the script.
pub fn describe(error: &JsError, source: &str, context: &mut Context) -> String {
    let mut text = message(error, source, context);
    if let Some((end, _)) = text.char_indices().nth(MAX_MESSAGE_CHARS) {
        text.replace_range(end.., "...");
    }

    let backtrace = error.to_string();
    let in_script = format!("({FILE_NAME}:");
    let mut frames: Vec<_> = backtrace
        .split(FRAME)
        .skip(1)
        .filter(|frame| frame.contains(&in_script) && !frame.contains(":?"))
        .collect();
    frames.dedup();
    for frame in frames.into_iter().take(MAX_FRAMES) {
        text.extend([FRAME, frame, if character_at(frame, source) == Some('{') { " or below" } else { "" }]);
    }
    text
}

/// Where the engine has no position for an operation, a frame points at its function's opening brace.
fn character_at(frame: &str, source: &str) -> Option<char> {
    let mut indexes =
        frame.strip_suffix(')')?.rsplit(':').map(|number| number.parse::<usize>().ok()?.checked_sub(1));
    let (column, line) = (indexes.next()??, indexes.next()??);
    source.lines().nth(line)?.chars().nth(column)
}

fn message(error: &JsError, source: &str, context: &mut Context) -> String {
    // Inside an async function, the limit is only the cause of the error.
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    if causes.any(|cause| cause.downcast_ref() == Some(&RuntimeLimitError::Recursion)) {
        return "RangeError: too much recursion".to_owned();
    }
    match (error.try_native(context), error.as_opaque()) {
        // The parser's words for an unclosed bracket, which come with no position.
        (Ok(native), _) if error.as_native().is_some() && native.message() == "abrupt end" => {
            format!("SyntaxError: unexpected end of the script at line {}", source.lines().count())
        }
        (Ok(native), _) => {
            // The engine records no position for the reading of a name.
            let line = native
                .message()
                .strip_suffix(" is not defined")
                .and_then(|name| first_line_with(name, source));
            let place = line.map(|line| format!(" (first named at line {line})")).unwrap_or_default();
            format!("{}: {}{place}", native.kind(), native.message())
        }
        (Err(_), Some(thrown)) => format!("Uncaught {}", thrown.display()),
        (Err(_), None) => error.as_engine().map(ToString::to_string).unwrap_or_default(),
    }
}

fn first_line_with(name: &str, source: &str) -> Option<usize> {
    let is_separator = |letter: char| !letter.is_alphanumeric() && !matches!(letter, '_' | '$');
    source.lines().position(|line| line.split(is_separator).any(|word| word == name)).map(|index| index + 1)
}

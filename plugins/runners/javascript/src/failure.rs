//! Words an uncaught exception for the script's author.

use std::ffi::c_int;

use rquickjs::{Coerced, Ctx, Error, Result, Value, qjs};

use crate::console;
use crate::script::FILE_NAME;

const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_FRAMES: usize = 5;

/// The message, then the innermost frames that are in the script.
pub fn describe(ctx: &Ctx<'_>, error: &Error) -> String {
    if !error.is_exception() {
        return format!("Error: {error}");
    }
    let thrown = ctx.catch();
    let backtrace = match thrown.as_exception() {
        Some(exception) => exception.stack(),
        None => last_backtrace(ctx),
    };
    let mut text = message(thrown).unwrap_or_else(|_| "Uncaught exception".to_owned());
    if let Some((end, _)) = text.char_indices().nth(MAX_MESSAGE_CHARS) {
        text.replace_range(end.., "...");
    }

    let in_script = format!("{FILE_NAME}:");
    let lines = backtrace.iter().flat_map(|backtrace| backtrace.lines());
    let mut frames: Vec<_> = lines.filter(|frame| frame.contains(&in_script)).collect();
    frames.dedup();
    text.extend(frames.into_iter().take(MAX_FRAMES).flat_map(|frame| ["\n", frame]));
    text
}

fn message(thrown: Value<'_>) -> Result<String> {
    let text = |value: Value<'_>| value.get::<Coerced<rquickjs::String<'_>>>()?.to_string_lossy();
    if thrown.is_error() { text(thrown) } else { Ok(format!("Uncaught {}", text(console::show(thrown)?)?)) }
}

/// A thrown value that is no `Error` has no stack of its own, but the engine notes where it was thrown.
#[allow(unsafe_code)]
fn last_backtrace(ctx: &Ctx<'_>) -> Option<String> {
    const TAKE_ERROR_BACKTRACE: c_int = 2;
    let mut backtrace = qjs::JS_UNDEFINED;
    // SAFETY: this command takes a context and a place for one value, whose ownership it hands over.
    let backtrace = unsafe {
        qjs::js_std_cmd(TAKE_ERROR_BACKTRACE, ctx.as_raw().as_ptr(), &raw mut backtrace);
        Value::from_raw(ctx.clone(), backtrace)
    };
    backtrace.as_string()?.to_string_lossy().ok()
}

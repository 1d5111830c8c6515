//! Parses a script as a module.

use std::path::Path;

use boa_engine::{Context, JsError, JsResult, Module, Source};

/// What error messages call the script.
pub const FILE_NAME: &str = "tool.js";

pub fn module(source: &str, context: &mut Context) -> JsResult<Module> {
    let mut parse = |source: &str| {
        Module::parse(Source::from_bytes(source).with_path(Path::new(FILE_NAME)), None, context)
    };
    parse(source).or_else(|error| match disguise_async_arrow(source, &error) {
        Some(source) => parse(&source),
        None => Err(error),
    })
}

/// Boa 0.22 takes `export default async` for the start of `async function`, and so rejects an
/// arrow function. A conditional in front of it has the same value and moves no line.
fn disguise_async_arrow(source: &str, error: &JsError) -> Option<String> {
    let complaint = error.as_native()?.message().strip_prefix("expected token 'function', got ")?;
    let (line, column) =
        complaint.rsplit_once(" in async function declaration at line ")?.1.split_once(", col ")?;
    let (line, column) = (line.parse::<usize>().ok()?, column.parse::<usize>().ok()?);

    let line_start: usize = source.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    let (within_line, _) = source[line_start..].char_indices().nth(column.checked_sub(1)?)?;
    let (before, arrow) = source.split_at(source[..line_start + within_line].rfind("async")?);
    Some(format!("{before}0?0:{arrow}"))
}

//! The API that scripts get on their project, with JSON values in and out.
//!
//! `plugins/python` offers the same methods, and `guide.md` describes them.

mod arguments;

use dsh_sdk::ports::Port;
use dsh_sdk::trace::Entry;
use dsh_sdk::{Error, Project, Result, Value, json};

use arguments::Arguments;

/// The tool name with which the host asks a runner to check its script instead of running it.
pub const CHECK: &str = "";

/// The reply of a tool that has no result.
pub const DONE: &str = "Done.";

/// All that [`call`] answers to.
pub const METHODS: [&str; 15] = [
    "exec",
    "quote",
    "read_file",
    "write_file",
    "expose_port",
    "close_port",
    "list_ports",
    "write_trace",
    "read_traces",
    "store_get",
    "store_set",
    "store_delete",
    "store_keys",
    "environment",
    "log",
];

const DEFAULT_TRACES: u32 = 20;

/// Calls a method by name. One that has no result gives `null`.
pub fn call(project: &Project, method: &str, values: &[Value]) -> Result<Value> {
    let mut args = Arguments::new(method, values);
    Ok(match method {
        "exec" => json!(project.exec(&args.text("command")?)?),
        "quote" => dsh_sdk::quote(&args.text("text")?).into(),
        "read_file" => project.read_text(&args.text("path")?)?.into(),
        "write_file" => project.write_file(&args.text("path")?, args.text("content")?)?.into(),
        "expose_port" => {
            project.expose_port(args.number("port")?, args.optional_number("host_port")?)?.to_json()
        }
        "close_port" => project.close_port(args.number("port")?)?.into(),
        "list_ports" => project.list_ports()?.iter().map(Port::to_json).collect(),
        "write_trace" => project.write_trace(&args.text("type")?, &args.text("text")?)?.into(),
        "read_traces" => {
            let search = args.optional_text("search")?.filter(|search| !search.is_empty());
            let limit = args.optional_number("limit")?.unwrap_or(DEFAULT_TRACES);
            project.read_traces(search.as_deref(), limit)?.iter().map(Entry::to_json).collect()
        }
        "store_get" => project.store_get(&args.text("key")?)?.into(),
        "store_set" => project.store_set(&args.text("key")?, args.any("value")?)?.into(),
        "store_delete" => project.store_delete(&args.text("key")?)?.into(),
        "store_keys" => project.store_keys()?.into(),
        "environment" => project.environment()?.to_json(),
        "log" => {
            project.log(&values.iter().map(to_text).collect::<Vec<_>>().join(" "));
            Value::Null
        }
        _ => {
            return Err(Error::invalid(format!(
                "dsh has no method {method}. It has {}.",
                METHODS.join(", ")
            )));
        }
    })
}

/// A string as it is, and anything else as JSON.
pub fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

//! The crate around an authored tool, whose source takes the place of `tool.rs`.

mod tool;

use dsh_sdk::{Project, Result, Value};

dsh_sdk::tools! { _ => run }

fn run(args: Value, dsh: &Project) -> Result<Value> {
    let result: Value = tool::run(args, dsh)?;
    Ok(if result.is_null() { "Done.".into() } else { result })
}

//! dsh as a library: `cargo run --example embed`.
#![allow(clippy::print_stdout)]

use std::process::ExitCode;

use dsh::{Dsh, Fault};
use serde_json::json;

fn main() -> Result<ExitCode, Fault> {
    dsh::internal_role().map_or_else(work, Ok)
}

#[tokio::main(flavor = "current_thread")]
async fn work() -> Result<ExitCode, Fault> {
    let dsh = Dsh::open()?;
    for (tool, arguments) in [
        ("write_file", json!({ "path": "words.txt", "content": "one two three\n", "overwrite": true })),
        ("bash", json!({ "command": "wc -w < words.txt" })),
    ] {
        let answer = dsh.call(tool, arguments).await;
        println!("{tool}: {}", answer.text().trim_end());
        if answer.is_error() {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

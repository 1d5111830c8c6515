//! The smallest tool. Building it with the image shows that the toolchain works.

pub fn run(args: serde_json::Value, _: &dsh_sdk::Project) -> dsh_sdk::Result<serde_json::Value> {
    Ok(args)
}

use dsh_sdk::{Project, Result, quote};
use serde::Deserialize;

dsh_sdk::plugin!("../plugin.json", { "{{tool}}" => count_entries });

#[derive(Deserialize)]
struct Arguments {
    path: String,
}

fn count_entries(args: Arguments, dsh: &Project) -> Result<String> {
    let listing = dsh.exec(&format!("ls -A -- {}", quote(&args.path)))?;
    if listing.exit_code != 0 {
        return Err(listing.stderr.into());
    }
    Ok(format!("Entries: {}", listing.stdout.lines().count()))
}

from typing import Any


# For several tools, replace `run` with a function named like each.
def run(args: dict[str, Any], dsh: Any) -> str:
    listing = dsh.exec(f"ls -A -- {dsh.quote(args['path'])}")
    if listing.exit_code != 0:
        raise RuntimeError(listing.stderr)
    return f"Entries: {len(listing.stdout.splitlines())}"

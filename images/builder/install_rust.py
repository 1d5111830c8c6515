"""`install_rust.py VERSION PREFIX` installs Rust from conda-forge while the image is built."""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_rust(version: str, prefix: Path, cache: Path) -> None:
    # `rust` brings Cargo, wasm-component-ld and the standard library for this processor.
    records = await solve(
        ["conda-forge"],
        [f"rust=={version}", f"rust-std-wasm32-unknown-unknown=={version}"],
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    # The other records are a C toolchain and its libraries, which the image has from Debian.
    rust = [record for record in records if record.name.normalized.startswith("rust")]
    await install(rust, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(install_rust(sys.argv[1], Path(sys.argv[2]), Path(folder)))

"""Rust tools: one file through rustc, or a crate through Cargo."""

import os
import shutil
from pathlib import Path

from . import archive, diagnostics
from .job import ASSETS, BuildError, Job

TARGET = "wasm32-unknown-unknown"
PREBUILT = ASSETS / "rust"
LIBRARIES = PREBUILT / "target" / TARGET / "release/deps"
MACROS = PREBUILT / "target/release/deps"

SIGNATURE = (
    "pub fn run(args: serde_json::Value, dsh: &dsh_sdk::Project) -> dsh_sdk::Result<serde_json::Value>"
)
OFFLINE = "The builder has no network. For crates besides serde and serde_json, run `cargo vendor` and \
add what it prints to .cargo/config.toml."


def build_file(job: Job, source: bytes) -> Path:
    (job.source / "tool.rs").write_bytes(source)
    shutil.copyfile(PREBUILT / "lib.rs", job.source / "lib.rs")
    component = job.folder / "tool.wasm"
    crates = ("dsh_sdk", "serde", "serde_json")
    result = job.run(
        *("rustc", "lib.rs", "--crate-name=tool", "--crate-type=cdylib", "--edition=2024", "-o", component),
        *(f"--target={TARGET}", "-Clinker=wasm-component-ld", "-Cstrip=symbols"),
        # At this level rustc reuses the generic code that the SDK has compiled already.
        "-Copt-level=s",
        *("--error-format=json", "-Awarnings", f"-Ldependency={LIBRARIES}", f"-Ldependency={MACROS}"),
        *(f"--extern={crate}={next(LIBRARIES.glob(f'lib{crate}-*.rlib'))}" for crate in crates),
    )
    if result.returncode != 0:
        errors = diagnostics.errors(diagnostics.json_lines(result.stderr))
        # The wrapper is known to compile, so an error in it is about the function that it calls.
        texts = [
            f"tool.rs must define {SIGNATURE}" if error.file == "lib.rs" else error.text for error in errors
        ]
        raise BuildError("\n".join(dict.fromkeys(texts)) or result.stderr)
    return component


def build_folder(job: Job, tar: bytes) -> Path:
    archive.unpack(tar, job.source, required="Cargo.toml")
    if not (job.source / "vendor").is_dir():
        # The author's lock file may name versions that the image lacks.
        shutil.copyfile(PREBUILT / "Cargo.lock", job.source / "Cargo.lock")
    if not (job.source / "dsh-sdk").exists():
        shutil.copytree(ASSETS / "sdk", job.source / "dsh-sdk")
    (job.folder / ".cargo").mkdir()
    shutil.copyfile(PREBUILT / "cargo-config.toml", job.folder / ".cargo/config.toml")
    target = job.folder / "target"
    shutil.copytree(PREBUILT / "target", target, copy_function=_reuse)

    result = job.run(
        *("cargo", "build", "--release", "--offline", "--quiet", "--message-format=json"),
        *(f"--target={TARGET}", "--target-dir", target),
    )
    events = diagnostics.json_lines(result.stdout)
    if result.returncode != 0:
        errors = diagnostics.errors(event["message"] for event in events if "message" in event)
        raise BuildError("\n".join(error.text for error in errors) or _cargo_complaint(result.stderr))
    components = [file for event in events for file in event.get("filenames", []) if file.endswith(".wasm")]
    if not components:
        raise BuildError('The crate made no component. Cargo.toml needs crate-type = ["cdylib"] under [lib].')
    # Dependencies finish first.
    return Path(components[-1])


def _reuse(source: str, destination: str) -> None:
    """Links what is large, since /tmp is memory. Cargo's own records must be writable copies."""
    if source.endswith((".rlib", ".rmeta", ".so")):
        os.symlink(source, destination)
    else:
        shutil.copy2(source, destination)


def _cargo_complaint(stderr: str) -> str:
    if "no matching package" in stderr or "failed to select a version" in stderr:
        return f"{stderr.strip().splitlines()[0]}\n{OFFLINE}"
    return stderr

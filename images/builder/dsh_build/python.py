"""Python tools, through componentize-py."""

from pathlib import Path

from . import archive
from .job import ASSETS, BuildError, Job

# The glue puts the reason why tool.py did not load between two of these.
REPORT_MARK = "\n--- dsh report ---\n"


def build_file(job: Job, source: bytes) -> Path:
    (job.source / "tool.py").write_bytes(source)
    return _componentize(job)


def build_folder(job: Job, tar: bytes) -> Path:
    archive.unpack(tar, job.source, required="tool.py")
    return _componentize(job)


def _componentize(job: Job) -> Path:
    component = job.folder / "tool.wasm"
    result = job.run(
        *("componentize-py", "--quiet", "--wit-path", ASSETS / "wit", "--world", "plugin"),
        *("componentize", "dsh_glue.app", "--output", component),
        *("--python-path", ASSETS / "python", "--python-path", job.source),
    )
    if result.returncode != 0:
        parts = result.stderr.split(REPORT_MARK)
        raise BuildError(parts[-2] if len(parts) > 2 else result.stderr)
    return component

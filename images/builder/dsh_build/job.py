"""One build's private folder, and the programs that run in it."""

import os
import subprocess
from pathlib import Path

# Where the image keeps the WIT package, the SDK and the glue.
ASSETS = Path("/opt/dsh")


class BuildError(Exception):
    """The message is for the author."""


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.source = folder / "source"
        self.source.mkdir()

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs a program among the sources. All that it writes is removed with the job's folder."""
        private = str(self.folder)
        result = subprocess.run(
            command,
            cwd=self.source,
            env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": private, "TMPDIR": private},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode < 0:
            raise BuildError(
                f"{command[0]} was ended by signal {-result.returncode}; it may be out of memory."
            )
        return result

    def without_paths(self, message: str) -> str:
        for folder in (self.source, self.folder, ASSETS / "vendor", ASSETS):
            message = message.replace(f" ({folder})", "").replace(f"{folder}/", "").replace(str(folder), ".")
        return message

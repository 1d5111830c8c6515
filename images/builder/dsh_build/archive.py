"""Unpacks a plugin's folder."""

import io
from pathlib import Path, PurePosixPath

from .job import BuildError


def unpack(data: bytes, folder: Path, required: str) -> None:
    """Takes plain files only, so nothing can land outside `folder`. The file `required` must be there."""
    # Slow to import, and builds of a single file, which are the ones in a hurry, never get here.
    import tarfile

    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise BuildError(f"{member.name} is outside the plugin's folder.")
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isfile() else None
                if content is None:
                    raise BuildError(f"{member.name} is not a plain file. Replace a link with a copy.")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())
    except tarfile.TarError as error:
        raise BuildError(f"The source is not a whole tar archive: {error}.") from None
    if not (folder / required).is_file():
        raise BuildError(f"The plugin's folder has no {required}.")

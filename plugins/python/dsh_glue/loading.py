"""Makes a module of the author's code."""

import importlib
import importlib.util
import inspect
import linecache
import sys
from pathlib import Path
from types import ModuleType

from . import failure, library, public

# The builder shows the author what stands between two of these.
REPORT_MARK = "\n--- dsh report ---\n"

# An author's own dsh.py comes first.
if importlib.util.find_spec("dsh") is None:
    sys.modules["dsh"] = public


def import_tool() -> ModuleType:
    """Returns `tool.py`, having imported all that it may need later, or fails the build with a report."""
    try:
        module = importlib.import_module("tool")
        _require_function(module)
    except BaseException as error:
        print(REPORT_MARK, failure.describe(error), REPORT_MARK, sep="", file=sys.stderr, flush=True)
        raise

    pending = [*library.LAZY_MODULES, *_authored_imports()]
    seen: set[str] = set()
    while pending:
        library.preload(pending)
        seen.update(pending)
        pending = sorted(_authored_imports() - seen)
    return module


def evaluate(source: str) -> ModuleType:
    """Runs source as if it were `tool.py`."""
    file = failure.FOLDER + "tool.py"
    module = sys.modules["tool"] = ModuleType("tool")
    module.__file__ = file
    # For `inspect` and `traceback`. An entry without a time is never checked against the disk.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source.encode(), file, "exec"), vars(module))
    _require_function(module)
    return module


def _require_function(module: ModuleType) -> None:
    if not hasattr(module, "run") and not any(map(_is_authored_function, vars(module).values())):
        raise TypeError("tool.py must define run(args, dsh).")


def _is_authored_function(value: object) -> bool:
    return inspect.isfunction(value) and failure.is_authored(inspect.unwrap(value).__code__.co_filename)


def _authored_imports() -> set[str]:
    """The modules that the author's loaded files name."""
    names: set[str] = set()
    for module in list(sys.modules.values()):
        file = getattr(module, "__file__", None) or ""
        if failure.is_authored(file) and file.endswith(".py"):
            names |= library.named_in(Path(file).read_bytes())
    return names

"""Imports the author's code, and all that it may need later: a running component has no library to read."""

import ast
import contextlib
import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

from . import failure

# The builder shows the author what stands between two of these.
REPORT_MARK = "\n--- dsh report ---\n"

# What everyday functions of the standard library import only when they are called.
LAZY_MODULES = (
    "_ast_unparse",
    "_strptime",
    "copy",
    "encodings.ascii",
    "encodings.cp1252",
    "encodings.latin_1",
    "encodings.unicode_escape",
    "encodings.utf_16",
    "encodings.utf_8_sig",
    "heapq",
    "unicodedata",
    "warnings",
)


def load_tool() -> ModuleType:
    """Returns `tool.py`, or fails the build with a report."""
    try:
        module = importlib.import_module("tool")
        if not hasattr(module, "run") and not any(map(_is_authored_function, vars(module).values())):
            raise TypeError("tool.py must define run(args, dsh).")
    except BaseException as error:
        print(REPORT_MARK, failure.describe(error), REPORT_MARK, sep="", file=sys.stderr, flush=True)
        raise

    pending, seen = [*LAZY_MODULES, *_authored_imports()], set()
    while pending:
        for name in pending:
            # Such an import may be optional. If not, it fails again at its own line.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        seen.update(pending)
        pending = sorted(_authored_imports() - seen)
    return module


def _is_authored_function(value: object) -> bool:
    return inspect.isfunction(value) and failure.is_authored(inspect.unwrap(value).__code__.co_filename)


def _authored_imports() -> set[str]:
    """The modules that the author's loaded files name, also inside functions."""
    names: set[str] = set()
    for module in list(sys.modules.values()):
        file = getattr(module, "__file__", None) or ""
        if not (failure.is_authored(file) and file.endswith(".py")):
            continue
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    return names

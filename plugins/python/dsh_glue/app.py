"""The component's export.

This module is imported once, while building, and the component is a snapshot of the result.
"""

import contextlib
import inspect
import io
import json
import random
from collections.abc import Coroutine
from typing import Any

from wit_world import exports
from wit_world.imports import context, types

from . import failure, loading
from .project import Project

MODULE = loading.load_tool()


class Tools(exports.Tools):
    def call(self, tool: str, arguments: str, project: types.Project) -> types.Reply:
        # Otherwise every call would draw the numbers that follow the snapshot.
        random.seed()
        printed = io.StringIO()
        try:
            with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
                return _reply(_run(tool, json.loads(arguments), Project(project)))
        except BaseException as error:  # Anything that escapes, even SystemExit, is a bare trap.
            return types.Reply(failure.describe(error), None, [], is_error=True)
        finally:
            if text := printed.getvalue().rstrip():
                context.log(failure.encodable(text))


def _run(tool: str, arguments: object, project: Project) -> object:
    # `run` comes first: next to it, a function named like the tool is its helper.
    function = getattr(MODULE, "run", None) or getattr(MODULE, tool, None)
    if not callable(function):
        raise TypeError(f"tool.py must define run(args, dsh) or {tool}(args, dsh).")
    result = function(arguments, project)
    return _finish(result) if inspect.iscoroutine(result) else result


def _finish(coroutine: Coroutine[Any, None, object]) -> object:
    """Every capability blocks, so a coroutine needs no event loop."""
    try:
        while True:
            coroutine.send(None)
    except StopIteration as end:
        return end.value


def _reply(result: object) -> types.Reply:
    if result is None:
        result = "Done."
    if isinstance(result, str):
        return types.Reply(failure.encodable(result), None, [], is_error=False)
    text = failure.encodable(json.dumps(result, ensure_ascii=False, allow_nan=False, separators=(",", ":")))
    return types.Reply(text, text if isinstance(result, dict) else f'{{"result":{text}}}', [], is_error=False)

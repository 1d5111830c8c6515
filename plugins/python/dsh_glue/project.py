"""A tool's `dsh` argument. It has the methods and results of `plugins/runners/api`."""

import json
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world.imports import context, environment, files, ports, process, store, trace, types

from .failure import encodable

MAX_FILE_BYTES = 32 << 20

P = ParamSpec("P")
R = TypeVar("R")


class DshError(Exception):
    """A capability failed. The message is the host's."""


class Record(dict[str, Any]):
    """A result whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The result has no {name}. It has {', '.join(self)}.") from None


class Project:
    Error = DshError

    def __init__(self, handle: types.Project) -> None:
        self._handle = handle

    def exec(self, command: str) -> Record:
        """Runs shell source to its end. A non-zero exit is a result; a kill is an error."""
        task_id = self._ask(
            process.start, process.Command(_text("command", command), None, None, False, False)
        )
        task = self._ask(process.wait, task_id, None, None)
        if task.status not in (process.Status.COMPLETED, process.Status.FAILED):
            why = task.note or task.status.name.lower()
            raise DshError(f"The command did not finish (task {task_id}): {why}")
        stdout, stderr = self._output(task)
        return Record(stdout=stdout, stderr=stderr, exit_code=task.exit_code)

    def quote(self, text: str) -> str:
        return "'" + _text("text", text).replace("'", "'\\''") + "'"

    def read_file(self, path: str) -> str:
        contents = self._ask(files.read, _text("path", path), 0, MAX_FILE_BYTES)
        if contents.info.size > MAX_FILE_BYTES:
            raise DshError(f"{path} has more than {MAX_FILE_BYTES} bytes. Use a command instead.")
        try:
            return contents.data.decode()
        except UnicodeDecodeError:
            raise DshError(f"{path} is not UTF-8 text.") from None

    def write_file(self, path: str, content: str | bytes) -> None:
        data = content if isinstance(content, bytes) else _text("content", content).encode()
        change = files.Change(_text("path", path), files.Expect_Anything(), files.Action_Write(data), None)
        self._ask(files.commit, [change])

    def expose_port(self, port: int, host_port: int | None = None) -> Record:
        wanted = None if host_port is None else _number("host_port", host_port, bits=16)
        return _port(self._ask(ports.expose, _number("port", port, bits=16), wanted))

    def close_port(self, port: int) -> None:
        self._ask(ports.close, _number("port", port, bits=16))

    def list_ports(self) -> list[Record]:
        return [_port(port) for port in self._ask(ports.list)]

    def write_trace(self, type: str, text: str) -> None:
        self._ask(trace.note, _text("type", type), _text("text", text))

    def read_traces(self, search: str | None = None, limit: int = 20) -> list[Record]:
        selectors = [trace.Selector(action, None) for action in ("trace.note", "process.start")]
        wanted = _text("search", search) if search else None
        query = trace.Query(selectors, wanted, 0, _number("limit", limit, bits=32))
        return [_entry(entry) for entry in self._ask(trace.read, query)]

    def store_get(self, key: str) -> Any:
        data = self._ask(store.get, _text("key", key))
        return None if data is None else json.loads(data)

    def store_set(self, key: str, value: object) -> None:
        self._ask(store.set, _text("key", key), json.dumps(value, allow_nan=False).encode())

    def store_delete(self, key: str) -> None:
        self._ask(store.delete, _text("key", key))

    def store_keys(self) -> list[str]:
        return self._ask(store.keys)

    def environment(self) -> Record:
        report = self._ask(environment.describe)
        return Record(
            user_id=report.user_id,
            backend=report.backend,
            working_directory=report.working_directory,
            allowed_hosts=report.allowed_hosts,
            secrets=report.secrets,
            environment=Record(
                in_container=report.in_container,
                runtime=report.runtime,
                orchestrator=report.orchestrator,
                image=report.image,
                persistent=report.persistent,
                warnings=report.warnings,
            ),
        )

    def log(self, *values: object) -> None:
        context.log(encodable(" ".join(map(str, values))))

    def _ask(
        self, function: Callable[Concatenate[types.Project, P], R], *args: P.args, **named: P.kwargs
    ) -> R:
        try:
            return function(self._handle, *args, **named)
        except Err as error:
            raise DshError(error.value.message) from None

    def _output(self, task: process.Task) -> tuple[str, str]:
        gap = DshError(
            f"The command wrote {task.output_size} bytes, more than its log keeps. Send the output to a file."
        )
        stdout, stderr, offset = bytearray(), bytearray(), 0
        while offset < task.output_size:
            chunks = self._ask(process.read, task.id, offset, task.output_size, None)
            if not chunks:
                raise gap
            for chunk in chunks:
                if chunk.offset != offset:
                    raise gap
                offset += len(chunk.data)
                (stdout if chunk.channel == process.Channel.STDOUT else stderr).extend(chunk.data)
        return stdout.decode(errors="replace"), stderr.decode(errors="replace")


# The bindings trap on a value of the wrong type, so each argument passes one of these two first.
def _text(name: str, value: object) -> str:
    if isinstance(value, str | int | float) or hasattr(value, "__fspath__"):
        return encodable(str(value))
    raise TypeError(f"{name} must be text, not {type(value).__name__}.")


def _number(name: str, value: object, bits: int) -> int:
    text = str(value)
    if not text.isdecimal() or int(text) >= 1 << bits:
        raise ValueError(f"{name} must be a whole number in range, not {text}.")
    return int(text)


def _port(port: ports.Port) -> Record:
    record = Record(
        port=port.port,
        host_port=port.host_port,
        url=port.url,
        listening=bool(port.listeners),
        addresses=port.listeners,
    )
    if port.problem is not None:
        record["problem"] = port.problem
    return record


def _entry(entry: trace.Entry) -> Record:
    return Record(
        timestamp=entry.timestamp,
        action=entry.action,
        subject=entry.subject,
        details=json.loads(entry.details, object_hook=Record),
        outcome=None if entry.outcome is None else json.loads(entry.outcome, object_hook=Record),
        failed=entry.failed,
    )

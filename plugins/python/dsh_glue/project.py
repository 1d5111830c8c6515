"""A tool's `dsh` argument. It has the methods, results and errors of `plugins/runners/api`."""

import builtins
import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world.imports import calls, context, environment, files, http, ports, process, store, trace, types

from . import results
from .arguments import Arguments, Text, with_options
from .failure import encodable
from .values import DshError, Record, to_json

MAX_FILE_BYTES = 32 << 20
MAX_ANSWER_BYTES = 32 << 20
MAX_ENTRIES = 100_000
ENTRIES_PER_PAGE = 10_000
DEFAULT_HITS = 1000
DEFAULT_TRACES = 20
DEFAULT_EXCHANGE_MS = 30_000

P = ParamSpec("P")
R = TypeVar("R")


class Project:
    Error = DshError

    def __init__(self, handle: types.Project) -> None:
        self._handle = handle

    @with_options
    def exec(
        self,
        command: str | Sequence[Text],
        *,
        input: str | bytes | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Text | None = None,
        timeout_ms: int | None = None,
    ) -> Record:
        """A non-zero exit is a result; a kill is an error."""
        check = Arguments("exec")
        invocation = process.Invocation(
            program=check.program("command", command),
            input=None if input is None else check.data("input", input),
            variables=check.pairs("env", env),
            directory=check.optional_text("cwd", cwd),
            session=None,
            timeout_ms=check.optional_number("timeout_ms", timeout_ms, bits=64),
            background=False,
            tty=False,
        )
        task_id = self._ask(process.start_with, invocation)
        task = self._ask(process.wait, task_id, None, None)
        if task.status not in (process.Status.COMPLETED, process.Status.FAILED):
            why = task.note or task.status.name.lower()
            raise DshError(f"The command did not finish (task {task_id}): {why}")
        stdout, stderr = self._output(task)
        return Record(stdout=stdout, stderr=stderr, exit_code=task.exit_code)

    def quote(self, text: Text) -> str:
        return "'" + Arguments("quote").text("text", text).replace("'", "'\\''") + "'"

    def call(self, name: str, arguments: object = None) -> Any:
        tool = Arguments("call").text("name", name)
        return results.of_reply(self._ask(calls.call, tool, to_json({} if arguments is None else arguments)))

    @with_options
    def fetch(
        self,
        url: str,
        *,
        method: str | None = None,
        headers: Mapping[str, str] | None = None,
        body: object = None,
        timeout_ms: int | None = None,
    ) -> Record:
        check = Arguments("fetch")
        request = http.Request(
            url=check.text("url", url),
            method=(check.optional_text("method", method) or ("GET" if body is None else "POST")).upper(),
            headers=check.pairs("headers", headers),
            body=None,
            timeout_ms=check.optional_number("timeout_ms", timeout_ms, bits=64),
        )
        if isinstance(body, str | bytes | bytearray):
            request.body = check.data("body", body)
        elif body is not None:
            request.body = to_json(body).encode()
            if all(name.lower() != "content-type" for name, _ in request.headers):
                request.headers.append(("content-type", "application/json"))
        return results.of_response(self._ask(http.fetch, request))

    def read_file(self, path: Text) -> str:
        contents = self._ask(files.read, Arguments("read_file").text("path", path), 0, MAX_FILE_BYTES)
        if contents.info.size > MAX_FILE_BYTES:
            raise DshError(
                f"{path} has {contents.info.size} bytes; the limit for handling a whole file is "
                f"{MAX_FILE_BYTES}. Use a command instead."
            )
        try:
            return contents.data.decode()
        except UnicodeDecodeError:
            raise DshError(f"{path} is not UTF-8 text.") from None

    def write_file(self, path: Text, content: str | bytes) -> None:
        check = Arguments("write_file")
        path = check.text("path", path)
        action = files.Action_Write(check.data("content", content))
        self._ask(files.commit, [files.Change(path, files.Expect_Anything(), action, None)])

    def list(self, path: Text) -> builtins.list[Record]:
        path = Arguments("list").text("path", path)
        entries: list[Record] = []
        while True:
            page = self._ask(files.list, path, len(entries), ENTRIES_PER_PAGE)
            if page.total > MAX_ENTRIES:
                raise DshError(f"{path} has more than {MAX_ENTRIES} names. Use a command instead.")
            entries.extend(map(results.of_entry, page.entries))
            if not page.entries or len(entries) >= page.total:
                return entries

    def stat(self, path: Text) -> Record | None:
        path = Arguments("stat").text("path", path)
        info = self._ask_unless(types.ErrorKind.NOT_FOUND, files.stat, path)
        return None if info is None else results.of_info(info)

    @with_options
    def search(
        self, pattern: str, *, path: Text | None = None, glob: str | None = None, limit: int | None = None
    ) -> Record:
        check = Arguments("search")
        query = files.Query(
            pattern=check.text("pattern", pattern) or None,
            path=check.text("path", "." if path is None else path),
            glob=check.optional_text("glob", glob),
            limit=check.number("limit", DEFAULT_HITS if limit is None else limit, bits=32),
        )
        return results.of_found(self._ask(files.search, query))

    def rename(self, source: Text, destination: Text) -> None:
        check = Arguments("rename")
        renaming = files.Renaming(check.text("source", source), check.text("destination", destination))
        self._commit(files.Step_Rename(renaming))

    def mkdir(self, path: Text) -> None:
        self._commit(files.Step_MakeFolder(Arguments("mkdir").text("path", path)))

    def symlink(self, path: Text, target: Text) -> None:
        check = Arguments("symlink")
        self._commit(files.Step_MakeLink(files.Link(check.text("path", path), check.text("target", target))))

    def expose_port(self, port: int, host_port: int | None = None) -> Record:
        check = Arguments("expose_port")
        port = check.number("port", port, bits=16)
        host_port = check.optional_number("host_port", host_port, bits=16)
        return results.of_port(self._ask(ports.expose, port, host_port))

    def close_port(self, port: int) -> None:
        self._ask(ports.close, Arguments("close_port").number("port", port, bits=16))

    def list_ports(self) -> builtins.list[Record]:
        return [results.of_port(port) for port in self._ask(ports.list)]

    @with_options
    def exchange(self, port: int, text: str | bytes, *, timeout_ms: int | None = None) -> str:
        check = Arguments("exchange")
        port = check.number("port", port, bits=16)
        data = check.data("text", text)
        timeout_ms = DEFAULT_EXCHANGE_MS if timeout_ms is None else timeout_ms
        deadline_ms = context.now_ms() + check.number("timeout_ms", timeout_ms, bits=63)
        connection = self._ask(ports.connect, port)
        try:
            self._ask(ports.send, connection, data)
            return self._receive_all(connection, deadline_ms).decode(errors="replace")
        finally:
            # The connection ends with the call in any case, so a failure to end it must not hide the answer.
            with contextlib.suppress(DshError):
                self._ask(ports.disconnect, connection)

    def write_trace(self, type: str, text: str) -> None:
        check = Arguments("write_trace")
        self._ask(trace.note, check.text("type", type), check.text("text", text))

    def read_traces(self, search: str | None = None, limit: int | None = None) -> builtins.list[Record]:
        check = Arguments("read_traces")
        query = trace.Query(
            selectors=[trace.Selector(action, None) for action in ("trace.note", "process.start")],
            search=check.optional_text("search", search) or None,
            skip=0,
            limit=check.number("limit", DEFAULT_TRACES if limit is None else limit, bits=32),
        )
        return [results.of_trace(entry) for entry in self._ask(trace.read, query)]

    def store_get(self, key: str) -> Any:
        data = self._ask(store.get, Arguments("store_get").text("key", key))
        return None if data is None else json.loads(data)

    def store_set(self, key: str, value: object) -> None:
        key = Arguments("store_set").text("key", key)
        self._ask(store.set, key, json.dumps(value, allow_nan=False).encode())

    def store_delete(self, key: str) -> None:
        self._ask(store.delete, Arguments("store_delete").text("key", key))

    def store_keys(self) -> builtins.list[str]:
        return self._ask(store.keys)

    def environment(self) -> Record:
        return results.of_report(self._ask(environment.describe))

    def env(self, name: str) -> str | None:
        name = Arguments("env").text("name", name)
        return self._ask(lambda _: environment.variable(name))

    def setting(self, name: str) -> str | None:
        return dict(context.settings()).get(Arguments("setting").text("name", name))

    def progress(self, message: str) -> None:
        context.progress(Arguments("progress").text("message", message))

    def log(self, *values: object) -> None:
        context.log(encodable(" ".join(map(str, values))))

    def _ask(
        self, function: Callable[Concatenate[types.Project, P], R], *args: P.args, **named: P.kwargs
    ) -> R:
        try:
            return function(self._handle, *args, **named)
        except Err as error:
            raise DshError(error.value.message) from None

    def _ask_unless(
        self,
        expected: types.ErrorKind,
        function: Callable[Concatenate[types.Project, P], R],
        *args: P.args,
        **named: P.kwargs,
    ) -> R | None:
        """Gives nothing for an error of the expected kind."""
        try:
            return function(self._handle, *args, **named)
        except Err as error:
            if error.value.kind == expected:
                return None
            raise DshError(error.value.message) from None

    def _commit(self, step: files.Step) -> None:
        self._ask(files.commit_steps, [step])

    def _output(self, task: process.Task) -> tuple[str, str]:
        gap = DshError(
            f"The command wrote {task.output_size} bytes, more than its log keeps. Send the output to a file."
        )
        stdout = bytearray()
        stderr = bytearray()
        offset = 0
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

    def _receive_all(self, connection: int, deadline_ms: int) -> bytearray:
        answer = bytearray()
        while (left_ms := deadline_ms - context.now_ms()) > 0:
            data = self._ask_unless(types.ErrorKind.LIMIT, ports.receive, connection, left_ms)
            if data is None:
                break
            if not data:
                return answer
            answer += data
            if len(answer) > MAX_ANSWER_BYTES:
                raise DshError("The server sent more than 32 MiB. Use a command instead.")
        raise DshError(
            "The server did not close the connection in time. Ask it to close, or raise timeout_ms."
        )

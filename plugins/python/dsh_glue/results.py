"""The host's values as the records of `plugins/runners/api/api.json`."""

import contextlib
from typing import Any

from wit_world.imports import environment, files, http, ports, trace, types

from .values import DshError, Record, parse


def of_reply(reply: types.Reply) -> Any:
    """What the tool returned: its JSON form, or its text if it has none."""
    if reply.is_error:
        raise DshError(reply.text)
    if reply.json is None:
        return reply.text
    fields = parse(reply.json)
    # What is no object was wrapped in one, and is also the text's first line. Hooks may have added more.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if fields["result"] == parse(reply.text.partition("\n")[0]):
            return fields["result"]
    return fields


def of_response(response: http.Response) -> Record:
    headers = Record()
    for name, value in response.headers:
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    body = response.body.decode(errors="replace")
    return Record(status=response.status, url=response.url, headers=headers, body=body)


def of_entry(entry: files.Entry) -> Record:
    return Record(name=entry.name, kind=entry.kind.name.lower(), size=entry.size, target=entry.target)


def of_info(info: files.Info) -> Record:
    kind = info.kind.name.lower()
    return Record(path=info.path, kind=kind, size=info.size, mode=info.mode, modified_ms=info.modified_ms)


def of_found(found: files.Found) -> Record:
    hits = [Record(path=hit.path, line=hit.line, text=hit.text) for hit in found.hits]
    return Record(hits=hits, complete=found.complete)


def of_port(port: ports.Port) -> Record:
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


def of_trace(entry: trace.Entry) -> Record:
    return Record(
        timestamp=entry.timestamp,
        action=entry.action,
        subject=entry.subject,
        details=parse(entry.details),
        outcome=None if entry.outcome is None else parse(entry.outcome),
        failed=entry.failed,
    )


def of_report(report: environment.Report) -> Record:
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

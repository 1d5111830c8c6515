"""Condenses rustc's JSON diagnostics to the errors, as they concern the author's files."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

Json = dict[str, Any]

MAX_LINE_CHARS = 300


class Error(NamedTuple):
    file: str | None
    text: str


def json_lines(output: str) -> list[Json]:
    objects = []
    for line in output.split("\n"):
        try:
            value = json.loads(line)
        except ValueError:
            # A macro or a crashing compiler prints what it likes.
            continue
        if isinstance(value, dict):
            objects.append(value)
    return objects


def errors(diagnostics: Iterable[Json]) -> list[Error]:
    return [
        _condense(diagnostic)
        for diagnostic in diagnostics
        if diagnostic.get("level") == "error" and not diagnostic["message"].startswith("aborting due to")
    ]


def _condense(diagnostic: Json) -> Error:
    spans = _authored(sorted(diagnostic["spans"], key=lambda span: not span["is_primary"]))
    code = f"[{diagnostic['code']['code']}]" if diagnostic["code"] else ""
    place = f"{spans[0]['file_name']}:{spans[0]['line_start']}:{spans[0]['column_start']}: " if spans else ""
    lines = [f"{place}error{code}: {diagnostic['message']}"]

    quoted = None
    for span in spans:
        if span["text"] and quoted != span["line_start"]:
            quoted = span["line_start"]
            lines.append(f"  {quoted} | {span['text'][0]['text'].strip()}")
        if span["label"]:
            lines.append(f"    {span['label']}")
    for child in diagnostic["children"]:
        # A note about a place in a library means nothing without that library's source.
        if child["spans"] and not _authored(child["spans"]):
            continue
        if child["message"].startswith("the following other types implement"):
            continue
        suggestions = [text.strip() for span in child["spans"] if (text := span["suggested_replacement"])]
        suggestion = f": `{suggestions[0]}`" if len(suggestions) == 1 else ""
        lines.append(f"  {child['level']}: {child['message']}{suggestion}")

    text = "\n".join(line if len(line) <= MAX_LINE_CHARS else line[:MAX_LINE_CHARS] + "..." for line in lines)
    return Error(spans[0]["file_name"] if spans else None, text)


def _authored(spans: list[Json]) -> list[Json]:
    """Libraries have absolute paths. A place inside one's macro becomes the place that uses the macro."""
    found = []
    for span in spans:
        while span["file_name"].startswith("/") and span["expansion"]:
            span = {**span["expansion"]["span"], "label": span["label"]}
        if not span["file_name"].startswith("/"):
            found.append(span)
    return found

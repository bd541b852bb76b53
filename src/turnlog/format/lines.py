"""Writes values as lines of JSON or CSV that are safe in a terminal and in a spreadsheet."""

import csv
import io
import json
import re
from datetime import datetime
from typing import Any

import msgspec

from turnlog.results import AuditEvent, CallRecord

AUDIT_COLUMNS = [
    *("time", "kind", "actor", "session_id", "subject", "reason", "details", "added", "removed"),
    *("uid", "admin", "version", "hash"),
]


def printable(text: str) -> str:
    """Turns control characters, lone surrogates and changes of direction into escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def json_line(value: Any) -> bytes:
    """Returns a value as one line of JSON, in ASCII so that no control character gets through."""
    return _encode_json(value).replace("\x7f", "\\u007f").encode() + b"\n"


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    return value.__getstate__() if isinstance(value, CallRecord) else value.isoformat()


_encode_json = json.JSONEncoder(default=_plain).encode


def csv_header(columns: list[str]) -> bytes:
    return b"\xef\xbb\xbf" + csv_line(columns)  # Excel needs the mark to read UTF-8.


def csv_line(values: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, values))
    return text.getvalue().encode()


def audit_csv_line(event: AuditEvent) -> bytes:
    return csv_line(getattr(event, column) for column in AUDIT_COLUMNS)


def _cell(value: Any) -> str:
    if isinstance(value, dict | datetime):
        value = json_line(value).decode().strip('"\n')
    text = printable("" if value is None else str(value))
    # A spreadsheet would run these as formulas. Some split cells at semicolons too.
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""", r"\1'", text)  # noqa: RUF001

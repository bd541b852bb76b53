"""What the exported pages, the viewer and the reports on bundles share."""

from datetime import datetime
from html import escape


def as_name(text: str) -> str:
    return f"<bdi>{escape(text)}</bdi>"


def as_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S %Z")

"""What the exported pages, the viewer and the reports on bundles share."""

from datetime import datetime
from html import escape

CHANGES = {
    "add": "Messages were added",
    "pop": "The last message was removed",
    "clear": "The conversation was cleared",
    "compact": "Messages were replaced by a summary",
    "edit": "Messages were edited",
    "revert": "An earlier version was brought back",
    "state": "The state of the conversation was saved",
    "result": "The result of a step was saved",
    "prune": "Earlier states were hidden",
    "rewind": "The conversation was cut back",
    "fork": "The conversation began as a copy",
    "describe": "Its description was changed",
    "redact": "Some text was destroyed",
    "erase": "A conversation was erased",
    "run": "The assistant began to work",
    "call": "A request was sent to a model",
    "reply": "The model answered",
    "step": "The assistant took a step",
    "pause": "The assistant waited for approval",
    "resume": "The assistant went on",
    "end": "The assistant stopped",
    "setup": "The model's instructions, tools or settings were set",
    "hold": "A legal hold was placed",
    "release": "A legal hold was lifted",
    "view": "It was read",
    "export": "It was exported",
    "refusal": "A request was refused",
    "hold_subject": "A legal hold was placed on a person",
    "release_subject": "A legal hold on a person was lifted",
    "hold_forks": "A legal hold was placed on its forks",
    "release_forks": "A legal hold on its forks was lifted",
    "quarantine": "It was quarantined, or erased in quarantine",
    "reopen": "The id of an erased conversation was freed",
    "retention": "The minimum retention was set",
    "rotate": "The store's keys were changed",
    "scrub": "The database's files were scrubbed",
    "restore": "The store was restored from a backup",
    "upgrade": "The store was upgraded",
    "move": "The store moved away",
    "arrive": "The store moved here",
    "succeed": "The store was copied here under new keys",
}
REDACTED = (
    "Contents replaced by redaction: {:,}. The wording of a replacement is the operator's, and may "
    "differ in any way from what was first recorded."
)
RESTORED = (
    "The store was restored from a backup before this export. Events from between the backup and "
    "the restore may be lost, and this evidence would not show them."
)


def as_name(text: str) -> str:
    return f"<bdi>{escape(text)}</bdi>"


def as_time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S %Z")

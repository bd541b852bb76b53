"""What calls return. Frozen structs, so that they can gain fields."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from msgspec import Struct, field

# Told how much is done, and how much there is in all where that is known.
Progress = Callable[[int, int | None], object]


class Event(Struct, frozen=True, kw_only=True):
    """An Event is one change to a session.

    - `time` is in UTC. It is no earlier than that of the event before, unless that one's clock was
      wrong.
    - `start` is the position of the change, and `added` and `removed` count items. They describe
      one contiguous change, so for `set_items` and `revert` they can include items that stayed.
      `Session.diff` is exact.
    - `hash` is in hex.
    """

    version: int
    kind: str
    time: datetime
    actor: str | None
    reason: str | None
    details: dict[str, Any]
    start: int | None
    added: int
    removed: int
    hash: str


class Entry(Struct, frozen=True, kw_only=True):
    """An Entry is an item, with its place in a list and the event that stored it.

    - `id` is the item's number in its session, for good.
    - `version`, `time` and `actor` are those of the event that stored it.
    - `original_time` is when it was first said, if it was forked or was imported with a time.
      `original_actor` is who first stored it, if it was forked.
    - `summary` and `redacted` say whether it is a summary, and whether it has been redacted.
    """

    id: int
    position: int
    item: dict[str, Any]
    version: int
    time: datetime
    actor: str | None
    original_time: datetime | None
    original_actor: str | None = None
    summary: bool = False
    redacted: bool = False


class Branch(Struct, frozen=True, kw_only=True):
    """A Branch is one of the `count` ways in which the conversation has gone on at `position`.

    - `id` is that of its first entry.
    - `number` is its place among those ways, from 1 and oldest first.
    - `current` says whether the transcript takes this way now.
    - `version` is the one to revert to. The transcript then has the entry `id` at `position`.
    """

    position: int
    id: int
    number: int
    count: int
    current: bool
    version: int


class Diff(Struct, frozen=True, kw_only=True):
    """A Diff has the entries that came and went between two versions.

    Those in `added` have their positions in the new list, and those in `removed` in the old.
    """

    added: list[Entry]
    removed: list[Entry]


class SessionInfo(Struct, frozen=True, kw_only=True):
    """A SessionInfo describes a session in brief.

    `uid` is in hex, and `parent` is the uid of the session that it was forked from. `cursor` is for
    `Store.sessions(after=...)`.
    """

    session_id: str
    uid: str
    subject: str | None
    metadata: dict[str, Any]
    version: int
    count: int
    created: datetime
    updated: datetime
    holds: list[str]
    cursor: str
    parent: str | None = None


class Match(Struct, frozen=True, kw_only=True):
    """A Match is something that a search found. The first match in it is `text[start:stop]`.

    - `session_id` is `None` for the admin log and for an erased session.
    - `where` is `"item"` for a match in an item. For a match in an event's details, it is the
      event's kind. Then `item` is those details, and `id` is minus the event's version.
    - `version`, `time`, `actor` and `reason` are those of the event that stored it. `original_time`
      and `original_actor` are as in an `Entry`.
    - `removed` says whether it has left the list, and `removed_by` is then the last event that took
      it off.
    """

    session_id: str | None
    uid: str
    id: int
    item: dict[str, Any]
    text: str
    start: int
    stop: int
    version: int
    time: datetime
    removed: bool
    where: str = "item"
    actor: str | None = None
    reason: str | None = None
    original_time: datetime | None = None
    original_actor: str | None = None
    removed_by: Event | None = None


class Usage(Struct, frozen=True, kw_only=True):
    """A Usage counts tokens, as the provider counted them. Two can be added with `+`.

    - `input_tokens` includes, in every API, the `cached_tokens` that were read from the provider's
      cache and the `cache_write_tokens`.
    - `output_tokens` includes the `reasoning_tokens`.
    - `unreported_calls` counts the `requests` whose provider reported no usage, so that you can
      tell when a total is too low.
    """

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    unreported_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        names = self.__struct_fields__
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in names})


UNREPORTED = Usage(requests=1, unreported_calls=1)  # what a call with no usage adds to a total


class Step(Struct, frozen=True, kw_only=True):
    """A Step is something that happened in a run.

    - `kind` is `tool_error` for the end of a tool that raises, times out or gets an error from its
      MCP server.
    - `version` is, for the kind `model_call`, the call's id.
    - `name` is that of the model, the tool, the guardrail, or the agent that took over.
    - `call_id` is that of a tool call.
    - `text` is a tool's arguments, an error, an answer, or what a guardrail blocked.
    - `actor` and `reason` say who gave or refused an approval, and why. An approval by a tool's own
      callback has no actor.
    """

    kind: str
    version: int
    time: datetime
    agent: str | None
    name: str | None
    call_id: str | None
    actor: str | None
    text: str | None
    reason: str | None


class Run(Struct, frozen=True, kw_only=True):
    """A Run is one recorded piece of an agent's work.

    `id` is the version that began it. `outcome` is `running`, `completed`, `paused`, `guardrail`,
    `failed`, `cancelled` or `lost`. It is also `completed` if the run stopped at a checkpoint of
    the SDK's persistent reasoning. `Session.pending` says whether a `paused` run can still go on.
    """

    id: int
    agent: str
    actor: str | None
    labels: dict[str, Any]
    started: datetime
    ended: datetime | None
    outcome: str
    error: str | None
    usage: Usage
    steps: list[Step]


class RunInfo(Struct, frozen=True, kw_only=True):
    """A RunInfo describes a run in brief, with none of its content.

    - `agent` is the one that the run began with.
    - `unpriced_calls` counts the calls whose price or usage is unknown. If there are any, `cost` is
      `None`.
    - `known_cost` is the cost of the other calls, so the run cost at least this.
    - `cursor` is for `Store.runs(after=...)`.
    """

    session_id: str
    uid: str
    subject: str | None
    id: int
    agent: str
    models: list[str]
    tools: list[str]
    failed_tools: list[str]
    labels: dict[str, Any]
    started: datetime
    ended: datetime | None
    outcome: str
    usage: Usage
    cost: float | None
    known_cost: float
    unpriced_calls: int
    cursor: str


class Total(Struct, frozen=True, kw_only=True):
    """A Total says what one group of calls used and cost.

    `group` has a value for each name in `by`, which is `None` where a run has none. `cost`,
    `known_cost` and `unpriced_calls` are as in a `RunInfo`.
    """

    group: dict[str, Any]
    runs: int
    usage: Usage
    cost: float | None
    known_cost: float
    unpriced_calls: int


class Annotation(Struct, frozen=True, kw_only=True):
    """An Annotation is feedback, a score or a note on the item `id`.

    - `version` and `time` are those of the annotation's own event.
    - `latest` is true if its actor has given the item no later annotation of this name.
    - `cursor` is for `Store.annotations(after=...)`.
    """

    session_id: str
    uid: str
    subject: str | None
    id: int
    name: str
    value: str | int | float | bool
    comment: str | None
    actor: str | None
    version: int
    time: datetime
    latest: bool
    redacted: bool
    cursor: str


class _MadeWhenRead:
    """A field that holds its value, or a function that makes the value anew at each reading."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, record: object, owner: type) -> Any:
        if record is None:
            raise AttributeError(self._name)  # so that the field has no default
        value = vars(record)[self._name]
        return value() if callable(value) else value

    def __set__(self, record: object, value: object) -> None:
        vars(record)[self._name] = value


def _made_when_read() -> Any:
    return _MadeWhenRead()


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    """One request to a model, and what came of it. `id` is the version that recorded it.

    Each request repeats the history, so the calls of one reading share what was stored, and a
    request is put together from that whenever it is asked for.
    """

    id: int
    run: int
    started: datetime
    ended: datetime | None
    agent: str
    model: str  # that was asked for. Empty if the request named none.
    response_model: str | None  # that answered
    api: str | None
    endpoint: str | None
    streamed: bool
    settings: dict[str, Any] = _made_when_read()
    instructions: str | None = _made_when_read()
    tools: list[dict[str, Any]] = _made_when_read()
    input: list[dict[str, Any]] = _made_when_read()
    output: list[dict[str, Any]]
    request: dict[str, Any] | None = _made_when_read()
    response: dict[str, Any] | None = _made_when_read()
    usage: Usage | None
    response_id: str | None
    error: str | None
    partial: str | None  # what the model saw that this record lacks
    redacted: bool = _made_when_read()  # whether a redaction has changed the request since
    masked: bool  # whether the model was sent text that the store's mask keeps out of this record

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)


class PendingCall(Struct, frozen=True, kw_only=True):
    """A PendingCall is a tool call that waits for approval.

    `arguments` is JSON text, as the model wrote it.
    """

    call_id: str
    tool: str
    arguments: str
    agent: str


class PendingApproval(PendingCall, frozen=True, kw_only=True):
    """A PendingApproval is a `PendingCall` with its session, and the time `since` when it waits."""

    session_id: str
    uid: str
    subject: str | None
    since: datetime


class Rebuilt(Struct, frozen=True, kw_only=True):
    """A Rebuilt says how many sessions and events `Store.rebuild` replayed."""

    sessions: int
    events: int


class Problem(Struct, frozen=True, kw_only=True):
    """A Problem describes damage, and gives its place as far as that is known.

    With no `uid`, it concerns the whole store. At most 100 are given for one session. `what` is for
    people, and `kind` is for programs. `verify` gives these kinds:

    - In a session, they are `item` (with the id in `item`), `event`, `key`, and `undestroyed`
      (destroyed content is back).
    - In the store, they are `rollback`, `checkpoint` (it is not this store's), `standby` (it lags),
      `anchor`, `witnesses` and `alarm`.
    - Anything else is `damage`.
    """

    uid: str | None
    version: int | None
    session_id: str | None
    what: str
    kind: str = "damage"
    item: int | None = None

    def __str__(self) -> str:
        place = f"session {self.uid}" if self.uid else "the store"
        return f"{place}{'' if self.version is None else f', version {self.version}'}: {self.what}"


def store_problem(what: str, kind: str | None = None) -> Problem:
    return Problem(uid=None, version=None, session_id=None, what=what, kind=kind or "damage")


class Attestation(Struct, frozen=True, kw_only=True):
    """An Attestation is someone's word that the first `size` events existed by `time`.

    `kind` is `witness` or `timestamp`. `by` names the witness, or the authority's root certificate.
    `size` is that of the checkpoint that was signed.
    """

    kind: str
    by: str
    time: datetime
    size: int


class Witnessed(Struct, frozen=True, kw_only=True):
    """A Witnessed has a `checkpoint` with its cosignatures, and RFC 3161 replies in `timestamps`.

    `absent` and `alarms` hold messages. It is true if there are none, which means that everyone who
    was asked has signed.
    """

    checkpoint: str
    timestamps: list[bytes]
    absent: list[str]
    alarms: list[str]

    def __bool__(self) -> bool:
        return not (self.absent or self.alarms)


class Basis(Struct, frozen=True, kw_only=True):
    """A Basis says what the verification of a store rested on.

    `Report.unchecked` says the same in words.

    - `checkpoint` is the one that the store was held to, if any. It was given, or is the anchor's.
    - `newer` counts the events that it does not cover, and `misdated` those that a wrong clock has
      dated.
    - `is_older` says whether the anchor has gone on past this database.
    - `anchor_is_away` says whether the anchor was out of reach.
    """

    checkpoint: str | None
    newer: int
    misdated: int
    is_older: bool = False
    anchor_is_away: bool = False


class Report(Struct, frozen=True, kw_only=True):
    """A Report gives the outcome of a verification. It is true if `ok` is.

    - `unchecked` says what could not be checked. It also names events that are dated more than five
      minutes in the future, or later than the next event. Such times come from a wrong clock, so
      the report stays ok. It names up to 5 of them in a session and 50 in all, and counts the rest.
    - `quarantined` has uids. `withheld` has the uids that are out of use because the database is
      behind its anchor.
    - `sessions` and `events` are counts.
    - `existed_by` is a time according to the `attestations`. It is `None` without them, or if the
      report is not ok.
    - `basis` is given for a store.
    """

    ok: bool
    problems: list[Problem]
    unchecked: list[str]
    quarantined: list[str]
    sessions: int
    events: int
    attestations: list[Attestation] = field(default_factory=list)
    existed_by: datetime | None = None
    withheld: list[str] = []
    basis: Basis | None = None

    def __bool__(self) -> bool:
        return self.ok


class Covered(Struct, frozen=True, kw_only=True):
    """A Covered names a session in a bundle, up to `version`. An erased one has no `session_id`."""

    uid: str
    session_id: str | None
    version: int


class BundleReport(Report, frozen=True, kw_only=True):
    """A BundleReport is a `Report` with what the bundle claims to be. Rely on that only if `ok`.

    - `covers` lists the bundle's sessions. `uid`, `session_id` and `version` are those of the
      first.
    - `checkpoint` is the bundle's own.
    - `complete` says whether it is proved that no session had a later event at that checkpoint.
    - `exported_at` is the time of the statement of completeness, by the store's clock. `recorded`
      says whether that statement is in the store's log, or only signed.
    - `existed_by` is the time at which the export's checkpoint was cosigned or timestamped.
    - `redacted` counts the items and events' details that have a redaction's wording. That includes
      a fork's items that were redacted before they were copied.
    - `restored` says whether the store had been restored from a backup.
    - `signed_page` says whether the file is a page whose words are those that the store signed.
    - `inconclusive` means that the bundle cannot be compared with your checkpoint. The report is
      then not ok, though no check failed.
    """

    uid: str
    session_id: str | None
    version: int
    checkpoint: str
    complete: bool = False
    covers: list[Covered] = []
    exported_at: datetime | None = None
    redacted: int = 0
    restored: bool = False
    recorded: bool = False
    signed_page: bool = False
    inconclusive: bool = False


class Evidence(Struct, frozen=True, kw_only=True):
    """An Evidence says what an exported bundle covers.

    - `uid` and `version` are those of its first session.
    - `complete`, `exported_at` and `recorded` are as in a `BundleReport`. `recorded` is false if
      the store is read-only or behind its anchor.
    - `cosigned_by` has the names of witnesses, and `timestamps` counts the timestamps. `absent` and
      `alarms` hold messages, as in `Witnessed`.
    - `quarantined` and `withheld` have the uids of a subject's sessions that had to be left out.
    """

    uid: str
    version: int
    checkpoint: str
    complete: bool = False
    covers: list[Covered] = []
    exported_at: datetime | None = None
    recorded: bool = False
    cosigned_by: list[str] = []
    timestamps: int = 0
    absent: list[str] = []
    alarms: list[str] = []
    quarantined: list[str] = []
    withheld: list[str] = []


class Change(Struct, frozen=True, kw_only=True):
    """A Change is an event in the feed.

    - `position` counts from 1.
    - `event` is `None` only where damage has made it unreadable.
    - `session_id` is `None` for the admin log, and for erased or unreadable sessions.
    """

    position: int
    origin: str
    uid: str
    event: Event | None
    session_id: str | None


class Erased(Struct, frozen=True, kw_only=True):
    """An Erased names a session that was erased. `Store.events(uid)` still gives its log."""

    uid: str
    session_id: str | None


class Kept(Struct, frozen=True, kw_only=True):
    """A Kept names a session that may still hold what was to be destroyed.

    Its `cause` says why:

    - `hold` or `retention`: A legal hold or the minimum retention protects it.
    - `subject`: It is a fork that belongs to another subject. Redact or erase it by its own id.
    - `damaged` or `quarantined`: It cannot be read. With `subject=`, `Store.redact` also lists
      every erased session that is damaged, as it may be theirs and have forks.
    - `withheld`: The database is behind its anchor. Put the restore on record, and call again.
    - `unsearched`: A part of it cannot be searched.
    - `id`: The text is a word in an id or in a tool's name, which only an erasure destroys.
    - `size`: An item would pass the size limit with this replacement.
    - `erased`: The text is in the reason for its erasure, which cannot be changed.
    - `future`: Its last change is dated in the future, so `expire` cannot tell its age.
    """

    uid: str
    session_id: str | None
    cause: str


class Erasure(Struct, frozen=True, kw_only=True):
    """An Erasure says what an erasure did or, in a dry run, would do.

    - `forks` has the ids of the forks that still hold copies.
    - `checkpoint` covers the erasure. It is `None` if nothing was destroyed, or if sealing failed.
      If sealing failed, the content is destroyed all the same, and the `turnlog` logger has the
      cause. Call `seal()` once that is mended.
    """

    erased: list[Erased]
    kept: list[Kept]
    forks: list[str]
    dry_run: bool
    checkpoint: str | None = None


class StoredPolicy(Struct, frozen=True, kw_only=True):
    """A StoredPolicy is the policy that is kept in the store, and that every process obeys.

    - `masks` names the masks that apply: any of `cards`, `ibans`, `emails` and `api_keys`.
    - `require_subject` says whether a new session is refused if it has no subject.
    - `expire_after` is how long a session may be idle before it is erased. While a new or shorter
      age waits out its day, `takes_effect` says until when, and `until_then` is the age that holds
      meanwhile.
    """

    masks: list[str]
    require_subject: bool
    expire_after: timedelta | None
    takes_effect: datetime | None = None
    until_then: timedelta | None = None


class PolicyChange(StoredPolicy, frozen=True, kw_only=True):
    """A PolicyChange has the policy after a change, and a checkpoint that covers the change.

    `would_erase` is the number of sessions that a new or shorter `expire_after` will erase, if none
    changes during the day of waiting. After any other change it is `None`.
    """

    would_erase: int | None
    checkpoint: str


class Redaction(Struct, frozen=True, kw_only=True):
    """A Redaction says what a redaction changed in a session and in its forks.

    - `items` and `events` count the items, and the details of events, that changed in the session
      itself.
    - `forks` has the ids of all its forks, and `redacted` has a `Redacted` for each that changed.
    - `kept` says where the text may be left.
    - `unsearched` has the ids, for `redact_item`, of what could not be searched. That is an
      encrypted summary in a fork or an import, which was made from items elsewhere, or a LangGraph
      value that holds binary data. Such a session is also in `kept`.
    - `checkpoint` is as in an `Erasure`.
    """

    items: int
    events: int
    version: int
    forks: list[str]
    unsearched: list[int]
    dry_run: bool
    checkpoint: str | None = None
    redacted: "list[Redacted]" = []
    kept: list[Kept] = []


class Redacted(Struct, frozen=True, kw_only=True):
    """A Redacted is one session's part in a `Redaction` or a `StoreRedaction`.

    `items`, `events` and `unsearched` are as in a `Redaction`. The admin log has no `session_id`.
    """

    uid: str
    session_id: str | None
    items: int
    events: int
    unsearched: list[int]


class StoreRedaction(Struct, frozen=True, kw_only=True):
    """A StoreRedaction says what a redaction across sessions changed.

    Its fields are as in a `Redaction`, but the counts are those of all the sessions, and `forks`
    has only the forks that belong to another subject.
    """

    items: int
    events: int
    redacted: list[Redacted]
    kept: list[Kept]
    forks: list[str]
    dry_run: bool
    checkpoint: str | None


class Hold(Struct, frozen=True, kw_only=True):
    """A Hold is a legal hold that is in force.

    It has either a `subject`, or a `session_id` and a `uid`. `forks` says whether it covers the
    session's forks too.
    """

    name: str
    subject: str | None
    session_id: str | None
    uid: str | None
    forks: bool
    time: datetime
    actor: str | None
    reason: str | None


class AuditEvent(Event, frozen=True, kw_only=True):
    """An AuditEvent is an `Event` with the session that it concerns, and no content in `details`.

    If `admin` is true, it is in the admin log, and `version` counts there. `cursor` is for
    `Store.audit(after=...)`.
    """

    admin: bool
    uid: str | None
    session_id: str | None
    subject: str | None
    cursor: str


class ErasureRecord(Struct, frozen=True, kw_only=True):
    """An ErasureRecord tells of a session that was erased, or that was kept for a `cause`."""

    uid: str
    session_id: str | None
    time: datetime
    actor: str | None
    reason: str | None
    cause: str | None


class Erasures(Struct, frozen=True, kw_only=True):
    """An Erasures says what became of a subject's sessions, oldest first."""

    erased: list[ErasureRecord]
    kept: list[ErasureRecord]


class Rotation(Struct, frozen=True, kw_only=True):
    """A Rotation says how many sessions' keys this call rewrapped.

    `resumed` is true if an earlier call had begun the rotation.
    """

    sessions: int
    resumed: bool


class Upgrade(Struct, frozen=True, kw_only=True):
    """An Upgrade has the store's format before and after. They are equal if nothing changed."""

    old_format: int
    new_format: int


class Copied(Struct, frozen=True, kw_only=True):
    """A Copied says what a verified copy holds, and whether it is a `backup`.

    Under new keys, the `quarantined` uids were left behind. `unvouched` then counts the events that
    the given checkpoint does not cover, and `unvouched_sessions` has the uids of their logs.
    """

    sessions: int
    events: int
    checkpoint: str | None
    verifier_key: str
    backup: bool
    quarantined: list[str]
    unvouched: int = 0
    unvouched_sessions: list[str] = []


class Destroyed(Struct, frozen=True, kw_only=True):
    """A Destroyed says what a tenant held.

    `statement` says the same under the tenant's signature. It is `None` in a dry run.
    """

    tenant: str
    time: datetime
    actor: str | None
    reason: str | None
    sessions: int
    events: int
    checkpoint: str | None
    verifier_key: str
    statement: str | None


class Scrubbed(Struct, frozen=True, kw_only=True):
    """A Scrubbed lists in `unreached` the places where destroyed data may still lie.

    `held_back` names what kept that data in the database's own files, so that another scrub is due.
    The result is true if `held_back` is empty.
    """

    unreached: list[str]
    held_back: list[str] = []

    def __bool__(self) -> bool:
        return not self.held_back


class BadRow(Struct, frozen=True, kw_only=True):
    """A BadRow says why a conversation was not imported. `place` is a line or a row's id."""

    session_id: str | None
    place: str
    what: str

    def __str__(self) -> str:
        return f"{_where(self.session_id, self.place)}: {self.what}"


class ImportNotice(Struct, frozen=True, kw_only=True):
    """An ImportNotice says `what` an import changed, left out or doubts, and how often.

    `session_id` and `place` are those of the first case. `what` is for people to read, and its
    wording may change.
    """

    what: str
    count: int
    session_id: str | None
    place: str

    def __str__(self) -> str:
        first = _where(self.session_id, self.place)
        return f"{self.what} ({self.count:,} in all, first at {first})"


def _where(session_id: str | None, place: str) -> str:
    session = "" if session_id is None else f" of session {session_id!r}"
    return f"{place}{session}".removeprefix("the session of ")


class Imported(Struct, frozen=True, kw_only=True):
    """An Imported says what an import did.

    - `sessions` counts the sessions that gained items, and `items` counts those items.
    - `unchanged` and `failed` count conversations, and `expired` counts rows.
    - `erased` has the ids of the conversations that failed because they were erased here, or have
      expired.
    - `warnings` also go to the `turnlog` logger, without session ids. They describe the source, so
      a second run repeats them.
    """

    sessions: int
    items: int
    unchanged: int
    failed: int
    expired: int
    warnings: tuple[ImportNotice, ...] = ()
    erased: tuple[str, ...] = ()


class Exported(Struct, frozen=True, kw_only=True):
    """An Exported says how much an export wrote, and what it left out.

    - `records` counts the items, events or calls.
    - `quarantined` and `withheld` have the uids of the sessions that were left out.
    - `unmatched` has the session id and the id of each annotated item for which `export_evals`
      found no call.
    """

    sessions: int
    records: int
    quarantined: list[str]
    withheld: list[str] = []
    unmatched: list[tuple[str, int]] = []


class Finding(Struct, frozen=True, kw_only=True):
    """A Finding is one thing that `Store.status` has to say. A problem needs a person.

    `kind` names the case, where `part` and `level` leave it open. `uid` is that of a damaged
    session.
    """

    part: str
    level: Literal["ok", "note", "problem"]
    what: str
    remedy: str | None = None
    kind: str | None = None
    uid: str | None = None


class Status(Struct, frozen=True, kw_only=True):
    """A Status says whether the store's promises hold. It is true if no finding is a problem.

    A figure that could not be read is `None`.

    - `unsealed` counts the unsealed events of at most 5,000 sessions, and `unsealed_age` is the age
      of the oldest, in seconds.
    - `verified` says for each part when its last complete check began, or has `None`.
    - `damaged` counts damaged sessions and parts.
    - `unscrubbed` counts the erasures, redactions and rotations since the last scrub.
    - `without_subject` counts the sessions that have no subject.
    - `overdue` counts the sessions that the policy should have erased more than a day ago. Only the
      first few are opened, so if upkeep has not run, a large count may include held sessions.
    """

    ok: bool
    findings: list[Finding]
    unsealed: int | None = None
    unsealed_age: float | None = None
    verified: dict[str, datetime | None] = {}
    damaged: int | None = None
    unscrubbed: int | None = None
    without_subject: int | None = None
    overdue: int | None = None

    def __bool__(self) -> bool:
        return self.ok


class Upkept(Struct, frozen=True, kw_only=True):
    """An Upkept says what `Store.upkeep` did.

    - `sealed` counts events, and `expired` counts sessions.
    - `verified` has the parts whose check it finished.
    - `problems` has all the damage that is known.
    - `suspended` says why it did nothing, or is `None`.
    """

    sealed: int = 0
    expired: int = 0
    verified: list[str] = []
    problems: list[Problem] = []
    suspended: str | None = None


class Repeated(Struct, frozen=True, kw_only=True):
    """A Repeated is an act that the anchor had and the database lacked.

    - `kind` is that of its event, such as `erase`, `redact`, `hold` or `resume`.
    - `uid` and `session_id` name the session that it concerns, if there is one.
    - `items` has the ids that a redaction empties. A negative one stands for an event's details.
    - `foreign` is true if another database made it, which may have been only a copy.
    """

    kind: str
    uid: str | None
    session_id: str | None
    items: list[int]
    foreign: bool


class Restored(str):
    """A Restored says what `Store.record_restore` did.

    It is a `str`, which is the first checkpoint of the new origin, or empty after a dry run.

    - `repeated` has the acts that were repeated.
    - `spared` has those that were not, such as those of the sessions in `keep`. It also has the
      release of a hold in a quarantined log. Another database's releases and changes of policy or
      retention are always spared, as it may have been a copy.
    - `lost` has the erasures and holds of sessions that are newer than the backup. The admin log
      records the held ones, and an import still refuses the erased ones.
    - `forks` has the ids of the erased sessions' live forks, which still hold what they copied.
    """

    repeated: list[Repeated]
    spared: list[Repeated]
    lost: list[Repeated]
    forks: list[str]
    dry_run: bool
    detached: bool

    def __new__(
        cls,
        checkpoint: str,
        repeated: Iterable[Repeated] = (),
        spared: Iterable[Repeated] = (),
        lost: Iterable[Repeated] = (),
        *,
        forks: Iterable[str] = (),
        dry_run: bool = False,
        detached: bool = False,
    ) -> Self:
        result = super().__new__(cls, checkpoint)
        result.repeated, result.spared, result.lost = list(repeated), list(spared), list(lost)
        result.forks, result.dry_run, result.detached = list(forks), dry_run, detached
        return result

    @property
    def checkpoint(self) -> str | None:
        """Gives the checkpoint as a plain string, or `None` after a dry run."""
        return str(self) or None

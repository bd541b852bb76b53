"""Every way to change every table, made from the schema so that a new column is covered too.

The quick form makes each kind of change to each table once on SQLite, and two changes to each table
on PostgreSQL. The long form makes them all on both.
"""

import copy
import random
import re
from contextlib import suppress
from functools import partial
from itertools import chain

import pytest
from sqlalchemy.exc import IntegrityError

from support import rounds, said
from support.forging import Forger
from support.places import Place
from turnlog import FormatError, Store, TamperError, WrongKeyError, verify_log
from turnlog.format import head, spans
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID
from turnlog.format.kinds import KINDS
from turnlog.proof import session_rows
from turnlog.proof.session_check import fingerprint
from turnlog.proof.witnesses.rows import as_row
from turnlog.runtime import processes
from turnlog.storage.audit_queries import SESSION_TABLES
from turnlog.storage.schema import metadata

NAMES = ["long", "short", "fork"]
# For what only the verifier's reasoning decides. `make stress` runs these on PostgreSQL too.
on_sqlite = pytest.mark.parametrize(
    "kind", rounds(["sqlite"], ["sqlite", "postgres"]), indirect=True
)


def fill(place):
    """A store with every kind of row. Returns its checkpoint."""
    store = place.open(anchor=False)  # so that only the given checkpoint shows a change
    long = store.session("long", subject="customer-7", actor="bot").sync
    for number in range(6):
        long.add_items(said(number, "draft"), operation_id=str(number))
        long.pop_item()
    long.compact(said("summary"), stop=2)
    long.describe(metadata={"title": "Parcel"})
    long.fork("fork", at=3)
    fork = store.session("fork").sync
    fork.annotate(0, "thumbs", "down")
    for _ in range(2):
        with fork.record() as run, run.call(model="gpt-4.1", input="Hello") as call:
            call.answer(output="Hi")
    early = store.seal()
    store.session("short").sync.add_items(said("a", "b"))
    store.session("short").sync.clear_session(reason="done")
    long.redact("5")
    store.hold("long")
    store.session("gone", subject="customer-8").sync.add_items(said("a"))
    store.erase("gone", reason="asked for")
    store.session("short", actor="ann", purpose="ticket 12").sync.get_items()
    store.hold_subject("customer-9")
    checkpoint = store.record_restore(reason="so that there is an admin log")
    store.seal()
    # No key of a witness or an authority is given here, so nobody needs to have signed these.
    keyring, signed = store._backend.keyrings.latest, map(Checkpoint.parse, (early, checkpoint))
    rows = [
        as_row(keyring, b"attester", each.size, each.note, token)
        for each, token in zip(signed, (None, b"token"), strict=True)
    ]
    place.restore({"turnlog_attestations": rows})
    return checkpoint


def reads(store):
    """Each read, by a name. None of them writes."""
    for name in NAMES:
        session = store.session(name).sync
        for method in ("get_items", "entries", "transcript", "events", "info"):
            yield (name, method), getattr(session, method)
        for version in (1, 7, 11):
            yield (name, version), lambda s=session, v=version: s.get_items(at=min(v, s.version()))
    yield ("all", "sessions"), store.sessions
    yield ("all", "subject"), lambda: store.sessions(subject="customer-7")
    yield ("all", "audit"), lambda: store.audit(actor="bot")
    yield ("all", "search"), lambda: list(store.search("draft"))
    yield ("all", "runs"), store.runs


def altered(value, column):
    if value is None:
        return [bytes(16) if column.type.python_type is bytes else 1]
    if isinstance(value, bytes):
        changes = [value[:-1] + bytes([value[-1] ^ 1]), bytes([value[0] ^ 1]) + value[1:], b""]
    else:
        changes = [value + "x"] if isinstance(value, str) else [value + 1000, value - 1, -5]
    return changes + [None] * column.nullable


def tamperings(table, rows, foreign_rows):
    """Yields a label, the table's new rows, and the rows that were touched."""
    keys = [column.name for column in table.primary_key]
    for index in sorted({0, len(rows) - 1, len(rows) // 2}):
        row, others = rows[index], rows[:index] + rows[index + 1 :]
        yield f"delete {index}", others, [row]
        for column in table.c:
            for value in altered(row[column.name], column):
                new = {**row, column.name: value}
                yield f"set {column.name} of {index} to {value!r}", [*others, new], [row, new]
        for key in keys:
            twin = {**row, key: altered(row[key], table.c[key])[0]}
            for unique in {"name", "operation"} & row.keys():
                twin[unique] = None
            yield f"duplicate {index} under another {key}", [*rows, twin], [twin]
        place = {key: row[key] for key in keys}
        yield f"replace {index} from another store", [*others, foreign_rows[-1] | place], [row]
        for other in others[:1] + others[-1:]:
            rest = [each for each in others if each is not other]
            swapped = [other | place, row | {key: other[key] for key in keys}]
            yield f"swap {index}", rest + swapped, [row, other]
        for other in [each for each in others if each.get("uid") != row.get("uid")][:1]:
            yield f"move {index}", [*others, {**row, "uid": other["uid"]}], [row, other]
    yield "add a row of another store", [*rows, foreign_rows[-1]], foreign_rows[-1:]
    yield "empty the table", [], rows


class Scene:
    def __init__(self, place):
        self.place = place
        self.checkpoint = fill(place)
        store = place.open()
        self.verifier_key = store.verifier_key
        self.database = store._backend.database
        self.truth = {name: read() for name, read in reads(store)}
        with Store(":memory:", key=place.key) as empty:
            self.hidden = {name: read() for name, read in reads(empty)}
        self.original = place.dump()

    def check(self, label, uids, earlier=None):
        """Reads are right, or raise, or hide a whole session. `verify` names the place."""
        try:
            store = Store(self.place.url, key=self.place.key, create=False, upkeep=False)
        except (TamperError, WrongKeyError, FormatError):
            assert not uids, label
            return
        with store:
            for name, read in reads(store):
                with suppress(TamperError):
                    result, truth = read(), self.truth[name]
                    if name[0] == "all":
                        assert earlier or [each for each in truth if each in result] == result, (
                            label
                        )
                    else:
                        allowed = [truth, self.hidden[name], *([earlier[name]] if earlier else [])]
                        assert result in allowed, (label, name)
            report = store.verify(checkpoint=self.checkpoint)
        assert not report, label
        assert {problem.uid for problem in report.problems} & (uids or {None}), (label, report)
        return report

    def audit(self, jobs=1):
        return verify_log(
            self.place.url, checkpoint=self.checkpoint, verifier_key=self.verifier_key, jobs=jobs
        )

    def uid(self, name):
        return bytes.fromhex(self.truth[name, "info"].uid)


@pytest.fixture
def scene(place, small_structures):
    return Scene(place)


INDEXES = "turnlog_search", "turnlog_runs"
MARKS = [  # The admin log's rows in them say only how far the index has come.
    {"position": 0, "uid": ADMIN_UID, "trigrams": None},
    {"position": 0, "uid": ADMIN_UID, "run": 0, "time": None, "summary": None},
]
# A store in use has no fence. The tests of moving change that table.
TABLES = {name: table for name, table in metadata.tables.items() if name != "turnlog_fence"}


def kind_of(label):
    """Returns the first word of a change's label, and for `set` the column too."""
    words = label.split()
    return " ".join(words[: 2 if words[0] == "set" else 1])


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """The rows of another store, which has them in every table too."""
    with pytest.MonkeyPatch.context() as patch, Place.sqlite(tmp_path_factory.mktemp("x")) as place:
        patch.setattr(spans, "MAX_PARTS", 4)
        patch.setattr(spans, "PAGE_PARTS", 2)
        patch.setattr(spans, "UNFOLDED_TAIL", 1)
        patch.setattr(head, "SNAPSHOT_EVERY", 5)
        fill(place)
        return place.dump()


def is_an_earlier_state(changed, rows):
    """True if an index only ends earlier than it did, so that the rest is read from the logs."""

    def without_the_mark(found):
        return [row for row in found if row | {"position": 0} not in MARKS]

    end = max((row["position"] for row in changed), default=0)
    left = [row for row in without_the_mark(rows) if row["position"] <= end]
    is_in_the_tree = all(0 < row["position"] <= max(e["position"] for e in rows) for row in changed)
    return is_in_the_tree and sorted(map(repr, without_the_mark(changed))) == sorted(
        map(repr, left)
    )


def changes_to(scene, table, foreign):
    """Yields what `tamperings` does in a fixed, mixed order, but for what need not be found."""
    rows = scene.original[table.name]
    assert rows, "The scene must have rows in every table."
    changes = list(tamperings(table, rows, foreign[table.name]))
    random.Random(f"{table.name} {scene.place.is_sqlite}").shuffle(changes)
    for label, changed, touched in changes:
        if sorted(map(repr, changed)) == sorted(map(repr, rows)):
            continue
        if table.name == "turnlog_audit" and changed == rows[: len(changed)]:
            continue  # The index may end early, and the rest is then scanned.
        if table.name in INDEXES and is_an_earlier_state(changed, rows):
            continue
        if table.name == "turnlog_attestations" and len(changed) < len(rows):
            continue  # Only a verifier who asks for that attestation misses it.
        if table.name == "turnlog_state" and len(changed) < len(rows):
            continue  # Whoever reads such a row is safe without it.
        yield label, changed, touched


# The quick form shares one store among the tables.
@pytest.mark.parametrize(
    "names", rounds([list(TABLES)], [[name] for name in TABLES]), ids=rounds(["all"], TABLES)
)
def test_any_change_to_a_table_is_found_and_misleads_no_read(scene, foreign, names):
    is_a_sample = rounds(not scene.place.is_sqlite, False)
    for table in map(TABLES.get, names):
        rows, tried = scene.original[table.name], []
        for label, changed, touched in changes_to(scene, table, foreign):
            kind = kind_of(label)
            if kind in rounds(tried, ()) or (is_a_sample and len(tried) == 2):
                continue
            with suppress(IntegrityError):  # The database itself refuses it.
                scene.place.restore({table.name: changed})
                uids = {row["uid"].hex() for row in touched if "uid" in row}
                if table.name == "turnlog_leaves" and re.match("swap|set position", label):
                    uids = set()  # The leaf is sound, and the place is a position in the tree.
                if table.name in ("turnlog_audit", *INDEXES):
                    # A gap is of no session, and a stray row is of the one whose leaf it names.
                    uids |= {None, *(row["uid"].hex() for row in scene.original["turnlog_leaves"])}
                scene.check(f"{table.name}: {label}", uids)
                tried.append(kind)
        assert is_a_sample or {f"set {column.name}" for column in table.c} < {*tried}, table.name
        assert len(tried) >= rounds(2, 2 * len(table.c))
        scene.place.restore({table.name: rows})
        assert scene.place.open().verify(checkpoint=scene.checkpoint)


def test_values_of_the_wrong_type_are_found(sqlite_place, small_structures):
    scene, values = Scene(sqlite_place), ["'text'", "1.5", "CAST(x'ff' AS TEXT)"]
    columns = chain.from_iterable(table.c for table in TABLES.values())
    for number, column in enumerate(columns):
        for value in rounds([values[number % 3]], values):
            table = column.table.name
            last = " AND ".join(f"{key.name} = :{key.name}" for key in column.table.primary_key)
            row = scene.original[table][-1]
            with suppress(IntegrityError):
                sqlite_place.tamper(
                    f"UPDATE {table} SET {column.name} = {value} WHERE {last}", **row
                )
                places = {row["uid"].hex(), None} if "uid" in row else set()
                scene.check(f"{column} = {value}", places)
            sqlite_place.restore({table: scene.original[table]})


def later(scene):
    """Writes on, and returns the long session's uid and its reads from before."""
    store, earlier = scene.place.open(), scene.truth
    store.session("long").sync.add_items(said("later"))
    scene.checkpoint = store.seal()
    scene.truth = {name: read() for name, read in reads(store)}
    return store.session("long").sync.info().uid, earlier


@pytest.mark.parametrize(
    "tables",
    [["heads"], ["events"], ["heads", "events"], ["heads", "events", "contents", "snapshots"]],
    ids="+".join,
)
@on_sqlite
def test_an_older_head_or_a_cut_tail_is_placed(scene, tables):
    uid, earlier = later(scene)
    scene.place.restore({f"turnlog_{name}": scene.original[f"turnlog_{name}"] for name in tables})
    report = scene.check(tables, {uid}, earlier)
    assert (uid, 17, "long") in [
        (each.uid, each.version, each.session_id) for each in report.problems
    ]
    if "events" in tables:
        assert not scene.audit()
        with pytest.raises(TamperError, match="left as they are"):
            scene.place.open().rebuild()


@pytest.mark.parametrize("leaves_too", [False, True])
@on_sqlite
def test_a_deleted_session_is_found(scene, leaves_too):
    uid = bytes.fromhex(scene.truth["short", "info"].uid)
    without = copy.deepcopy(scene.original)
    for name, rows in without.items():
        if leaves_too or name != "turnlog_leaves":
            rows[:] = [row for row in rows if row.get("uid") != uid]
    scene.place.restore(without)
    scene.check("deleted", set() if leaves_too else {uid.hex()})
    assert not scene.place.open().verify("short")


def test_only_an_outside_checkpoint_shows_an_older_copy_of_the_store(scene):
    _, earlier = later(scene)
    scene.place.restore(scene.original)
    assert "older copy" in scene.check("rollback", set(), earlier).problems[0].what
    report = scene.place.open().verify()
    assert report.ok
    assert "rollback" in report.unchecked[0]
    with pytest.raises(TamperError, match="older copy"):
        scene.place.open(checkpoint=scene.checkpoint)


ADMIN_KINDS = ["quarantine", "reopen", "restore", "retention", "rotate", "scrub", "export", "view"]
ADMIN_KINDS += ["refusal", "hold_subject", "release_subject", "hold_forks", "release_forks"]
ADMIN_KINDS += ["move", "arrive", "succeed"]


def erase(scene, forger, uid, **fields):
    forger.append(uid, "erase", **fields)
    forger.delete("contents", uid)
    forger.set("sessions", uid, data_key=None, subject=None)


def expire(scene, forger, uid):
    erase(scene, forger, uid, frees=True)
    forger.set("sessions", uid, name=None)


def redact(scene, forger, uid, kind="redact"):
    head = forger.head(uid)
    target = next(iter(head.recent_replacements), 0)  # It may be a sealed replacement that goes.
    forger.content(uid, head.recent_replacements.get(target, target))["ciphertext"] = None
    forger.append(uid, kind, replaced=[target], items=forger.store_content(uid, head.next_id))


def free_the_name(scene, forger, uid, kind="add"):
    forger.append(uid, kind, frees=True)
    forger.set("sessions", uid, name=None)


def store_an_item_again(scene, forger, uid, kind="add"):
    forger.append(uid, kind, first_id=0, items=forger.store_content(uid, 0))


def store_details_again(scene, forger, uid):
    forger.append(uid, "add", first_id=-1, items=forger.store_content(uid, -1))


def reopen(scene, forger, uid):
    forger.set("sessions", uid, name=None)
    forger.append(ADMIN_UID, "reopen", target=uid)


def quarantine(scene, forger, uid):
    forger.delete("heads", uid)
    forger.delete("contents", uid)
    forger.set("sessions", uid, name=None)
    scene.place.restore(forger.dump)
    state = scene.database.read(lambda tx: fingerprint(tx, None, uid, 1))
    forger.append(ADMIN_UID, "quarantine", target=uid, fingerprint=state)


EXCUSES = [erase, expire, redact, free_the_name, reopen, quarantine]


@pytest.fixture
def same_with_two_jobs(small_structures, monkeypatch):
    """Holds a check by a helper process to one that reads each session from the database."""
    small = (
        "from turnlog.format import head, spans; "
        f"spans.MAX_PARTS, spans.PAGE_PARTS = {spans.MAX_PARTS}, {spans.PAGE_PARTS}; "
        f"spans.UNFOLDED_TAIL, head.SNAPSHOT_EVERY = {spans.UNFOLDED_TAIL}, {head.SNAPSHOT_EVERY}; "
    )
    monkeypatch.setattr(processes, "_START", processes._START.replace("from ", small + "from "))

    def compare(verify, jobs=2):
        with monkeypatch.context() as patch:
            patch.setattr(session_rows, "_HELD_ROWS", -1)
            alone = verify(jobs=1)
        assert verify(jobs=jobs) == alone
        return alone

    return compare


@on_sqlite
def test_two_jobs_report_the_same_changes_as_one(scene, foreign, same_with_two_jobs):
    verify = partial(scene.place.open().verify, checkpoint=scene.checkpoint)
    # A helper is slow to start. The quick form mostly runs a helper's function in this process.
    assert same_with_two_jobs(verify, rounds(1, 2))
    for table in SESSION_TABLES:
        rows = scene.original[table.name]
        changes = list(tamperings(table, rows, foreign[table.name]))
        for label, changed, _ in rounds(changes[:1], changes[::5]):
            if sorted(map(repr, changed)) != sorted(map(repr, rows)):
                with suppress(IntegrityError):
                    scene.place.restore({table.name: changed})
                    jobs = 2 if table.name == "turnlog_snapshots" else rounds(1, 2)
                    assert not same_with_two_jobs(verify, jobs), (table.name, label)
        scene.place.restore({table.name: rows})


@pytest.mark.parametrize("forge", rounds([redact, reopen], EXCUSES))
def test_two_jobs_see_through_the_same_forgeries_as_one(sqlite_place, same_with_two_jobs, forge):
    scene = Scene(sqlite_place)
    forger = Forger(scene.original)
    forge(scene, forger, scene.uid("short"))
    forger.add_leaves()
    scene.place.restore(forger.dump)
    assert "unsealed" in same_with_two_jobs(scene.audit).problems[-1].what


def fails_with_and_without_the_key(scene, forger, uid):
    """Returns what the check without the key says of the session."""
    scene.place.restore(forger.dump)
    with Store(scene.place.url, key=scene.place.key) as store:
        reports = store.verify(checkpoint=scene.checkpoint), scene.audit()
    for report in reports:
        assert not report
        assert uid.hex() in [problem.uid for problem in report.problems]
    return " ".join(problem.what for problem in reports[1].problems if problem.uid == uid.hex())


@pytest.mark.parametrize("forge", EXCUSES)
@on_sqlite
def test_a_forged_event_excuses_no_loss(scene, forge):
    for uid in map(scene.uid, ("long", "short")):
        forger = Forger(scene.original)
        forge(scene, forger, uid)
        assert "sealing and verifying again" in fails_with_and_without_the_key(scene, forger, uid)
        assert scene.audit().quarantined == []
    with Store(scene.place.url, key=scene.place.key) as store:
        scene.checkpoint = store.seal()
    assert not scene.audit()


@pytest.mark.parametrize("forge", EXCUSES)
@on_sqlite
def test_forged_leaves_do_not_make_a_forged_event_sealed(scene, forge):
    older = scene.original["turnlog_checkpoint"]
    later(scene)
    dump, uid = scene.place.dump(), scene.uid("short")
    [stored] = dump["turnlog_checkpoint"]
    size = stored["size"]
    longer = {"size": size + 1, "note": stored["note"].replace(f"\n{size}\n", f"\n{size + 1}\n")}
    choices = [[stored], older, [], [longer]]
    for checkpoints in rounds(choices[EXCUSES.index(forge) % 2 :: 2], choices):
        forger = Forger(dump)
        forge(scene, forger, uid)
        forger.add_leaves()
        forger.dump["turnlog_checkpoint"] = checkpoints
        assert "unsealed" in fails_with_and_without_the_key(scene, forger, uid)


FORGED_FIELDS = [redact, free_the_name, store_an_item_again]


@pytest.mark.parametrize("forge", FORGED_FIELDS)
@on_sqlite
def test_no_kind_of_event_excuses_a_loss_through_its_fields(scene, forge):
    kinds, share = [*KINDS, "unknown"], FORGED_FIELDS.index(forge)
    # The quick form has the kinds that destroy with every field, and the others with one.
    for kind in rounds(dict.fromkeys(["redact", "erase", *kinds[share::3]]), kinds):
        forger, uid = Forger(scene.original), scene.uid("short")
        forge(scene, forger, uid, kind)
        assert fails_with_and_without_the_key(scene, forger, uid), kind


@pytest.mark.parametrize("forge", [erase, redact, store_details_again])
@on_sqlite
def test_the_admin_log_is_no_easier_to_empty(scene, forge):
    forger = Forger(scene.original)
    if forge is redact:
        forger.content(ADMIN_UID, -1)["ciphertext"] = None
        replacement = forger.store_content(ADMIN_UID, 0)
        forger.append(ADMIN_UID, "redact", replaced=[-1], items=replacement)
    else:
        forge(scene, forger, ADMIN_UID)
    assert fails_with_and_without_the_key(scene, forger, ADMIN_UID)


@on_sqlite
def test_a_forged_event_neither_frees_an_erased_id_nor_renews_a_quarantine(scene):
    [erased] = [row["uid"] for row in scene.original["turnlog_sessions"] if not row["data_key"]]
    damaged = scene.uid("short")
    scene.place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=damaged)
    scene.place.open().quarantine(damaged.hex())
    assert scene.audit().quarantined == [damaged.hex()]
    dump = scene.place.dump()
    for forge, uid in (reopen, erased), (free_the_name, erased), (quarantine, damaged):
        forger = Forger(dump)
        forge(scene, forger, uid)
        assert "unsealed" in fails_with_and_without_the_key(scene, forger, uid)


@on_sqlite
def test_the_key_finds_a_forged_event_that_destroys_nothing(scene):
    store = scene.place.open()
    kinds = sorted(set(KINDS) - {"erase", "move"})  # Those two are found without the key as well.
    for kind in rounds(["quarantine", "reopen", *kinds[::4]], kinds):
        forger, uid = Forger(scene.original), scene.uid("short")
        log = ADMIN_UID if kind in ADMIN_KINDS else uid
        forger.append(log, kind, target=uid if log == ADMIN_UID else b"")
        scene.place.restore(forger.dump)
        assert [problem.uid for problem in store.verify().problems] == [log.hex()], kind
        report = scene.audit()
        assert (report.problems, report.quarantined) == ([], []), kind
        assert any("1 event is not sealed" in note for note in report.unchecked)

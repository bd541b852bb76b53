"""An export is on record if, and only if, some of it may have been handed out."""

import errno
import io
import json
import subprocess
import sys

import pytest

from bench.measure import peak_bytes
from support import said
from support.locks import locks_held
from turnlog import ConflictError, TamperError, UnavailableError, verify_bundle
from turnlog.exports import pipeline
from turnlog.format import paging

EXPORTS = {
    "items": lambda store, file, **more: store.export_items(file, **more),
    "events": lambda store, file, **more: store.export_events(file, csv=True, **more),
    "subject": lambda store, file, **more: store.export_subject("ann", file, **more),
    "evidence": lambda store, file, **more: store.export_evidence(["a", "b"], file, **more),
    "page": lambda store, file, **more: store.export_evidence(["a", "b"], file, html=True, **more),
}
each_export = pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)


@pytest.fixture
def store(place):
    store = place.open()
    for name in "ab":
        store.session(name, subject="ann").sync.add_items(said("SECRET"))
    return store


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def records(store):
    return [event for event in store.admin_events() if event.kind == "export"]


@each_export
def test_one_that_is_stopped_at_its_end_has_left_nothing_anywhere(store, folder, export):
    steps = []
    export(store, io.BytesIO(), progress=lambda *step: steps.append(step))
    before = records(store)

    def stop(*step):
        assert not any(each.read_bytes() for each in folder.iterdir())  # in case of a kill
        if step == steps[-1]:
            raise KeyboardInterrupt

    for file in (stream := io.BytesIO(), folder / "file"):
        with pytest.raises(KeyboardInterrupt):
            export(store, file, progress=stop)
    assert (stream.getvalue(), list(folder.iterdir()), records(store)) == (b"", [], before)


@pytest.mark.parametrize("name", ["items", "evidence", "page"])
def test_one_that_stops_at_damage_is_not_on_record(place, store, name):
    last = max(bytes.fromhex(each.uid) for each in store.sessions())
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0 AND uid = :uid", uid=last)
    with pytest.raises(TamperError):
        EXPORTS[name](store, file := io.BytesIO())
    assert (file.getvalue(), records(store)) == (b"", [])


@each_export
def test_one_to_a_file_that_cannot_be_written_is_not_on_record(store, folder, export):
    (folder / "file").touch()
    with open(folder / "file", "rb") as for_reading, pytest.raises(io.UnsupportedOperation):
        export(store, for_reading)
    with pytest.raises(FileExistsError):
        export(store, folder / "file")
    assert records(store) == []


@each_export
@pytest.mark.parametrize("kind", ["postgres"], indirect=True)
def test_one_that_finds_no_room_is_not_on_record(store, folder, export):
    """SQLite's own files would meet the limit first."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            export(store, folder / "file")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (list(folder.iterdir()), records(store)) == ([], [])


@each_export
def test_one_whose_reader_goes_away_was_on_record_before_its_first_byte(store, export):
    class Pipe(io.RawIOBase):
        def write(self, data):
            if data:
                assert records(store)
                raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    with pytest.raises(BrokenPipeError):
        export(store, Pipe())
    assert records(store)


@each_export
def test_nothing_is_handed_out_if_the_record_cannot_be_written(place, store, export):
    impatient = place.open(timeout=0.2)
    store.audit()
    with locks_held(store, store._backend.admin.lookup), pytest.raises(UnavailableError):
        export(impatient, file := io.BytesIO())
    assert file.getvalue() == b""


@pytest.mark.parametrize("name", ["evidence", "page"])
def test_evidence_covers_what_was_added_while_it_was_read(store, folder, name):
    def add(done, total):
        if done == total:
            first = min(store.sessions(), key=lambda each: each.uid).session_id
            store.session(first).sync.add_items(said("LATE"))

    EXPORTS[name](store, folder / "file", progress=add)
    report = verify_bundle(folder / "file", store.verifier_key)
    assert (report.ok, report.complete) == (True, True)
    assert [each.version for each in report.covers] == [2, 1]
    assert b"LATE" in (folder / "file").read_bytes()


DESTRUCTIONS = {
    "erased": lambda store, name: store.erase(name),
    "redacted": lambda store, name: store.session(name).sync.redact("SECRET"),
}


@each_export
@pytest.mark.parametrize("name", "ab")
@pytest.mark.parametrize("how", DESTRUCTIONS)
def test_what_is_destroyed_after_it_was_rendered_is_not_handed_out(store, export, how, name):
    class Sink(io.BytesIO):
        """An export tries its file with an empty write before it reads, and again afterwards."""

        tries = 0

        def write(self, data):
            self.tries += 1
            if self.tries == 2:
                DESTRUCTIONS[how](store, name)
            return super().write(data)

    if export in (EXPORTS["items"], EXPORTS["events"]):  # The whole store's reads it again.
        result = export(store, file := Sink())
        export(store, afterwards := io.BytesIO())
        assert set(file.getvalue().splitlines()) <= set(afterwards.getvalue().splitlines())
        assert result.sessions == (1 if (export, how) == (EXPORTS["items"], "erased") else 2)
        return
    with pytest.raises(ConflictError, match=f"was {how}"):
        export(store, file := Sink())
    assert (file.getvalue(), records(store)) == (b"", [])


@pytest.mark.parametrize("how", DESTRUCTIONS)
@pytest.mark.parametrize(
    "export",
    [
        lambda store, file: store.export_items(file, session_id="a"),
        lambda store, file: store.export_events(file, session_id="a"),
        *(EXPORTS[name] for name in ("subject", "evidence", "page")),
    ],
)
def test_named_sessions_are_checked_again_as_the_record_is_written(store, monkeypatch, export, how):
    check = pipeline.Spooled.check_unchanged

    def destroy_after_the_check(spooled, backend, within=None):
        check(spooled, backend, within)
        if within is None:
            DESTRUCTIONS[how](store, "a")

    monkeypatch.setattr(pipeline.Spooled, "check_unchanged", destroy_after_the_check)
    with pytest.raises(ConflictError, match=f"was {how}"):
        export(store, file := io.BytesIO())
    assert (file.getvalue(), records(store)) == (b"", [])


@pytest.mark.parametrize("how", DESTRUCTIONS)
@pytest.mark.parametrize("name", ["items", "events"])
def test_what_is_destroyed_before_it_is_read_does_not_stop_an_export_of_the_store(store, name, how):
    first, last = sorted(store.sessions(), key=lambda each: each.uid)
    waiting = [last.session_id]

    def destroy(done, total):
        if done == 1 and waiting:
            DESTRUCTIONS[how](store, waiting.pop())

    result = EXPORTS[name](store, file := io.BytesIO(), progress=destroy)
    assert (waiting, len(records(store))) == ([], 1)
    assert result.sessions == (1 if (name, how) == ("items", "erased") else 2)
    if name == "items":
        lines = map(json.loads, file.getvalue().splitlines())
        whole = [line["session_id"] for line in lines if line["items"] == said("SECRET")]
        assert whole == [first.session_id]


def test_a_lone_session_that_is_erased_before_it_is_read_gives_no_empty_file(store, folder):
    with pytest.raises(ConflictError, match="was erased"):
        store.export_items(folder / "file", session_id="a", progress=lambda *_: store.erase("a"))
    assert (list(folder.iterdir()), records(store)) == ([], [])


@each_export
def test_a_session_that_is_quarantined_after_it_was_rendered_stops_it(place, store, export):
    steps, uid = [], store.session("a").sync.info().uid
    export(store, io.BytesIO(), progress=lambda *step: steps.append(step))

    def quarantine(*step):
        if step == steps[-1]:
            place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=bytes.fromhex(uid))
            store.quarantine(uid)

    with pytest.raises(TamperError, match="quarantined"):
        export(store, file := io.BytesIO(), progress=quarantine)
    assert file.getvalue() == b""


@pytest.mark.parametrize("name", ["subject", "page"])
def test_a_page_is_written_without_being_held_in_memory(sqlite_place, folder, monkeypatch, name):
    store = sqlite_place.open()
    for each in "ab":
        store.session(each, subject="ann").sync.add_items(said("a"))
    EXPORTS[name](store, io.BytesIO())  # It loads the templates.
    session = store.session("a").sync
    for _ in range(2):  # The first half is shown among the changes, and the second as the list.
        session.clear_session()
        session.add_items(said(*["x" * 2**15] * 320))
    monkeypatch.setattr(paging, "ROWS", 8)
    assert peak_bytes(lambda: EXPORTS[name](store, folder / "file")) < 9 * 2**20


def test_jinja_is_loaded_only_for_a_page():
    program = """if True:
        import io, sys, turnlog
        with turnlog.Store(":memory:", key=turnlog.generate_key()) as store:
            store.session("a").sync.add_items([{}])
            for html in (False, True):
                store.export_evidence("a", io.BytesIO(), html=html)
                assert ("jinja2" in sys.modules) == html
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("name", ["items", "events"])
def test_the_whole_store_is_read_again_until_nothing_more_was_destroyed(store, name):
    class Sink(io.BytesIO):
        tries = 0

        def write(self, data):
            self.tries += 1
            if self.tries in (2, 3):  # after the first pass, and after the second
                store.erase("ab"[self.tries - 2])
            return super().write(data)

    store.session("b", purpose="SECRET").sync.get_items()
    EXPORTS[name](store, file := Sink())
    assert b"SECRET" not in file.getvalue()
    assert file.getvalue().count(b",erase,") == (2 if name == "events" else 0)

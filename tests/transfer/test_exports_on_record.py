"""An export is on record if, and only if, some of it may have been handed out."""

import errno
import io

import pytest

from support import said
from support.locks import locks_held
from turnlog import TamperError, UnavailableError, verify_bundle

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

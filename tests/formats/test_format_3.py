"""What users stored with version 0.3 must open, whole, in every later one. Never edit a sample."""

import base64
import json
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path

import pytest

from support import ROOT, apps, javascript_verifier, said, samples
from support.clocks import Clocks
from support.manual import examples
from support.places import Place
from turnlog import (
    ErasedError,
    HoldError,
    Store,
    SubjectError,
    TamperError,
    Tenants,
    verify_bundle,
    verify_log,
    verify_statement,
)
from turnlog.format import kinds
from turnlog.format.versions import STORE_FORMAT

SAMPLE = Path(__file__).with_name("3")
KEYS = json.loads((SAMPLE / "keys.json").read_text())
FIRST, SECOND = (json.loads((SAMPLE.with_name(n) / "keys.json").read_text()) for n in "12")
TRUSTED = {"witnesses": [KEYS["witness_key"]], "tsa_certificate": KEYS["tsa_certificate"]}
KINDS = """add pop clear compact edit revert rewind fork describe redact hold release erase annotate
    run setup call reply step pause resume end late state result prune values shared
    export view refusal hold_subject release_subject join_hold hold_forks release_forks quarantine
    reopen retention policy anchor destroy rotate scrub restore upgrade move arrive succeed"""

# The frameworks warn of each other's versions, of their own experiments and of retired models.
with_frameworks = pytest.mark.filterwarnings(
    "ignore:::(google|langchain|pydantic|chatkit).*", "ignore::UserWarning"
)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "sample")


@pytest.fixture
def sqlite_place(folder):
    """A copy of the sample's store, with its anchor beside it."""
    with ExitStack() as stack:
        place = Place(f"sqlite:///{folder}/store.sqlite", stack)
        place.key = KEYS["test_key"]
        yield place


@pytest.fixture
def place(kind, sqlite_place, new_place):
    """That copy, or the PostgreSQL store that it has been moved to."""
    if kind == "sqlite":
        return sqlite_place
    moved = new_place(kind)
    moved.key = sqlite_place.key
    sqlite_place.open().copy_to(moved.url, checkpoint=KEYS["checkpoint"])
    return moved


@pytest.fixture
def store(place):
    return place.open(checkpoint=KEYS["checkpoint"])


@pytest.fixture
def upgraded(folder):
    options = {"key": FIRST["test_key"], "checkpoint": KEYS["upgraded_checkpoint"]}
    with Store(folder / "upgraded.sqlite", upkeep=False, **options) as opened:
        yield opened


@pytest.fixture
def tenants(folder):
    with Tenants(folder / "tenants", key=KEYS["test_key"], upkeep=False) as opened:
        yield opened


def test_the_samples_have_every_kind_of_event(sqlite_place, upgraded, tenants):
    stores = sqlite_place.open(), upgraded, tenants["leaving"]
    assert {change.event.kind for each in stores for change in each.feed()} == {*KINDS.split()}


def test_a_new_kind_of_event_needs_a_new_format():
    assert STORE_FORMAT > 3 or {*kinds.KINDS} == {*KINDS.split()}


def test_sessions_and_annotations_read_as_they_were_written(store):
    chat = store.session("chat", subject="customer-7").sync
    first = [*said("card [redacted]", "é\0\ud800"), {"n": [float("inf"), 2**70]}]
    assert (chat.get_items(), chat.get_items(at=1)) == ([*said("summary"), first[1]], first)
    assert chat.info().metadata == {"title": "Parcel"}
    assert store.session("fork").sync.get_items() == first
    assert store.session("early").sync.get_items() == said("from the first store")
    assert store.session("slow clock").sync.get_items() == said("an hour behind")
    assert store.session("regenerated").sync.get_items(at=98) == said(*range(49))
    assert store.session("rewound").sync.get_items() == said("kept")
    assert [(e.id, e.name, e.value, e.comment, e.actor) for e in store.annotations()] == [
        (1, "score", 0.5, None, "grader"),
        (0, "thumbs", "down", "It asked for card [redacted]", "customer-7"),
    ]


def test_holds_erasures_and_the_policy_read_as_they_were_written(store):
    assert {(hold.name, hold.session_id, hold.subject, hold.forks) for hold in store.holds()} == {
        ("archive", "early", None, False),
        ("inquiry", "chat", None, False),
        ("inquiry", None, "customer-9", False),
        ("inquiry", "rewound", None, True),
    }
    assert [(e.kind, e.reason) for e in store.audit(actor="ann")] == [("view", "ticket 5")]
    assert [each.reason for each in store.erasures("customer-9").kept] == ["request 115"]
    erased = store.erasures("customer-8").erased
    assert [each.reason for each in erased] == ["request 114"] * 2
    assert [each.actor for each in store.events(erased[0].uid)] == ["bot", "dpo"]
    assert [store.session(name).sync.info() for name in ("expired", "reopened")] == [None, None]
    assert (store.retention().days, store.retention_allows()) == (30, ["redact"])
    policy = store.policy()
    assert (policy.masks, policy.require_subject) == (["cards", "emails"], True)
    assert policy.expire_after.days == 36_500


async def test_runs_read_as_they_were_recorded_and_go_on(store):
    await samples.check_runs_go_on(store)


def test_calls_that_are_stored_in_slices_in_pieces_or_late_have_their_whole_requests(store):
    recorded, backwards = store.session("recorded").sync, range(9, -1, -1)
    asked = [backwards, [*backwards, "again"], ["a line\n" * 100], ["a line\n" * 101]]
    assert [call.request for call in recorded.model_calls()] == [
        {"model": "local", "messages": said(*texts)} for texts in [*asked, ["after the end"]]
    ]
    [run] = recorded.runs()
    assert (run.outcome, run.labels, run.usage.total_tokens) == ("completed", {"prompt": "v7"}, 70)
    assert [(step.kind, step.text) for step in run.steps if step.call_id] == [
        ("tool_start", '{"what": "A1"}'),
        ("tool_error", "LookupError: no such parcel"),
    ]


def test_a_thread_loads_and_goes_on(store):
    samples.check_thread_goes_on(store)


@with_frameworks
@pytest.mark.parametrize("name", ["chatkit", "pydantic-ai", "adk"])
async def test_a_frameworks_conversation_loads_and_goes_on(store, provider, async_http, name):
    provider.respond, app = apps.respond, apps.APPS[name](store, async_http)
    provider.received += [{}] * 10  # It numbers its answers, and the sample has the first ones.
    apps.REFUNDS.clear()
    await app.decide("ann", name, True)
    assert apps.REFUNDS == ["A3"]
    assert (await app.texts("ann", name))[:3] == ["Hello", "Noted: Hello", "refund A3"]
    calls = await store.session(app.session_id("ann", name)).model_calls()
    assert [call.response_model for call in calls] == ["the-model-2027"] * 3
    assert store.verify()


@with_frameworks
async def test_what_frameworks_keep_beside_their_messages_loads(store, provider, async_http):
    chatkit, ann = apps.ChatKitApp(store, async_http).kept, {"user": "ann"}
    assert (await chatkit.load_thread("chatkit", ann)).title == "Hello"
    for name in ("sent", "unsent"):
        assert (await chatkit.load_attachment(name, ann)).name == f"{name}.png"
    assert (await apps.AdkApp(store, async_http).load("ann", "adk")).state == {
        "notes": "note " * 500,
        "last_answer": "Noted: Hello",
        "user:language": "fr",
        "app:motto": "On time",
    }


def test_it_verifies_against_its_checkpoint(place, store):
    report = store.verify(**TRUSTED)
    assert (report.problems, len(report.quarantined), len(report.attestations)) == ([], 2, 2)
    public = {key: KEYS[key] for key in ("checkpoint", "verifier_key")}
    assert verify_log(place.url, **public, **TRUSTED).existed_by == report.existed_by
    assert store.verify(checkpoint=KEYS["earlier_checkpoint"])


def test_its_stored_indexes_answer_as_rebuilt_ones_do(place, store):
    def answers():
        totals = {each.group["model"]: each.usage.total_tokens for each in store.usage("model")}
        return (
            [(each.session_id, each.id) for each in store.search("taken back")],
            [each.session_id for each in store.runs(failed_tool="find", labels={"prompt": "v7"})],
            totals["local"],
            [each.kind for each in store.audit(actor="lead")],
        )

    store.seal()
    before, expected = place.dump_to_compare(), answers()
    assert expected == ([("rewound", 1)], ["recorded"], 70, ["step", "resume"])
    store.rebuild()
    assert (answers(), place.dump_to_compare()) == (expected, before)
    assert store.verify()


def test_its_stored_indexes_spare_the_reading_of_a_session(sqlite_place):
    uid = bytes.fromhex(sqlite_place.open().session("recorded").sync.info().uid)
    sqlite_place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid AND id < -1", uid=uid)
    store = sqlite_place.open()
    assert [each.session_id for each in store.search("from the first store")] == ["early"]
    assert [each.usage.total_tokens for each in store.usage(agent="by hand")] == [70]
    with pytest.raises(TamperError):
        list(store.search(re.compile("from the first store")))


@pytest.mark.parametrize("years", [0, 30])
def test_it_takes_new_writes_under_its_policy_and_holds_at_any_date(place, monkeypatch, years):
    clocks = Clocks(monkeypatch)
    clocks.restart_the_host()
    clocks.wait(days=365 * years)
    store = place.open()
    chat = store.session("chat").sync
    chat.add_items(said("write to ann@example.com"))
    assert chat.get_items()[-1:] == said("write to [email]")
    assert [each.session_id for each in store.search("write to")] == ["chat"]
    store.session("imported").sync.annotate(0, "thumbs", "up")
    with pytest.raises(SubjectError):
        store.session("of nobody").sync.add_items(said("new"))
    with pytest.raises(HoldError, match="hold"):
        store.erase("joined")
    store.upkeep()
    problems = {each.part for each in store.status().findings if each.level == "problem"}
    # Some sessions are older than the need for a subject. An authority's failure counts for a time.
    assert problems - {"witnesses"} == {"subjects"}
    assert store.verify(checkpoint=KEYS["checkpoint"])


def test_its_anchor_keeps_an_older_backup_from_undoing_an_act(folder, sqlite_place):
    shutil.copy(folder / "backup.sqlite", sqlite_place.path)
    store = sqlite_place.open()
    for name in ("erased", "chat"):
        with pytest.raises(TamperError, match="anchor"):
            store.session(name).sync.get_items()
    assert not store.verify()
    repeated = {(act.kind, act.session_id) for act in store.record_restore().repeated}
    assert {("erase", "erased"), ("redact", "chat"), ("resume", "resumed")} <= repeated
    with pytest.raises(ErasedError):
        store.session("erased").sync.add_items(said("again"))
    assert list(store.search("4111")) == []
    assert [each.session_id for each in store.pending()] == ["paused"]
    assert {"chat", "joined", "rewound"} <= {each.session_id for each in store.holds()}
    assert (store.policy().masks, store.retention()) == (["cards", "emails"], timedelta(days=30))
    assert store.verify()


def test_an_upgraded_store_holds_all_three_formats(upgraded):
    chat = upgraded.session("chat").sync
    assert chat.get_items()[2:] == said("after the upgrade", "in format 3")
    chat.add_items(said("more"))
    first = (SAMPLE.with_name("1") / "checkpoint.txt").read_text("utf-8")
    for checkpoint in (first, SECOND["upgraded_checkpoint"], upgraded.seal()):
        assert upgraded.verify(checkpoint=checkpoint)


def test_its_evidence_verifies():
    key, kept = KEYS["verifier_key"], KEYS["earlier_checkpoint"]
    bundle = verify_bundle(SAMPLE / "bundle.jsonl", key, checkpoint=kept, **TRUSTED)
    page = verify_bundle(SAMPLE / "evidence.html", key, **TRUSTED)
    for report, sessions in ((bundle, 5), (page, 1)):
        assert (report.problems, report.complete, report.sessions) == ([], True, sessions)
        assert report.existed_by


def test_its_evidence_verifies_in_javascript(tmp_path):
    def report(name, *options):
        options += "--witness", KEYS["witness_key"], "--json"
        ran = javascript_verifier.command(SAMPLE / name, KEYS["verifier_key"], *options)
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout)

    (kept := tmp_path / "kept.txt").write_text(KEYS["earlier_checkpoint"], "utf-8")
    bundle, page = report("bundle.jsonl", "--checkpoint", kept), report("evidence.html")
    assert (bundle["complete"], bundle["consistent"], len(bundle["sessions"])) == (True, True, 5)
    assert (page["complete"], page["signedPage"], len(page["sessions"])) == (True, True, 1)


def test_its_tenants_open_and_a_destruction_that_was_cut_off_ends(tenants):
    assert tenants["Acme é"].session("chat").sync.get_items() == said("of Acme é")
    assert tenants["Acme é"].verify()
    assert tenants.destroy("leaving").sessions == 1
    assert tenants.list() == ["Acme é"]
    destroyed = verify_statement(KEYS["statement"], KEYS["statement_key"])
    assert (destroyed.tenant, destroyed.reason) == ("gone", "contract ended")


def test_the_manuals_reader_reads_it(folder):
    exec(examples(ROOT / "docs/format.md")[0], reader := {})
    with closing(sqlite3.connect(folder / "store.sqlite")) as database:
        found = reader["read"](database, base64.urlsafe_b64decode(KEYS["test_key"]), "chat")
    assert found == said("summary", "é\0\ud800")

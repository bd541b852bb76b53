import json
import shutil
from datetime import timedelta

import pytest
from agents import RunConfig

from support import ROOT, graphs, said, shell
from support.agents import call, support_agent
from support.sites import anchor_problem, texts
from turnlog import (
    ConflictError,
    ErasedError,
    FormatError,
    HoldError,
    Runner,
    Store,
    TamperError,
    UnavailableError,
    generate_key,
)
from turnlog.langgraph import TurnlogSaver


def kinds(acts):
    return [act.kind for act in acts]


def test_erasures_and_redactions_are_repeated(site):
    erased, redacted = site.add("ann", subject="ann"), site.add("bob", "card 4111", "thanks")
    backup = site.back_up()
    site.store.erase_subject("ann")
    site.store.redact("4111")
    store = site.restore(backup)
    before = site.place.dump()
    preview = store.record_restore(dry_run=True)
    assert (preview.dry_run, preview.checkpoint, site.place.dump()) == (True, None, before)
    result = store.record_restore(actor="operator")
    assert result.repeated == preview.repeated
    assert [(each.kind, each.uid, each.session_id, each.items) for each in result.repeated] == [
        ("erase", erased, "ann", []),
        ("redact", redacted, "bob", [0]),
    ]
    with pytest.raises(ErasedError):
        texts(store, "ann")
    assert texts(store, "bob") == ["[redacted]", "thanks"]
    assert [each.uid for each in store.erasures("ann").erased] == [erased]
    assert store.verify(checkpoint=result)
    assert site.open().verify()
    assert anchor_problem(site.store) == ""
    assert site.store.record_restore().repeated == []


def test_keep_spares_a_session_on_record_and_a_later_restore_honours_that(site):
    kept, _ = site.add("mistake"), site.add("meant")
    backup = site.back_up()
    for name in ("mistake", "meant"):
        site.store.erase(name)
    store = site.restore(backup)
    with pytest.raises(ValueError, match="No session has the uid"):
        store.record_restore(keep=["ab" * 16])
    with pytest.raises(TypeError, match="list of uids"):
        store.record_restore(keep=kept)
    result = store.record_restore(keep=[kept])
    assert ([each.uid for each in result.spared], kinds(result.repeated)) == ([kept], ["erase"])
    assert [e.details["kept"] for e in store.admin_events() if e.kind == "restore"] == [[kept]]
    store = site.restore(backup)
    assert texts(store, "mistake") == ["words of mistake"]
    store.record_restore()
    assert [each.session_id for each in store.sessions()] == ["mistake"]


def test_a_repeated_hold_is_released_by_its_own_name(site):
    site.add("chat")
    site.store.session("chat").sync.fork("fork")
    site.add("theirs", subject="ann")
    backup = site.back_up()
    site.store.hold("chat", "case-1", forks=True)
    site.store.hold_subject("ann", "case-2")
    site.store.hold_subject("newcomer")
    site.restore(backup).record_restore()
    store = site.restore(backup)  # The repeats are in the ledger too.
    store.record_restore()
    site.add("new", subject="newcomer")
    assert len([*store.holds()]) == 3
    for name in ("chat", "fork", "theirs", "new"):
        with pytest.raises(HoldError):
            store.erase(name)
    store.release("chat", "case-1")
    store.release_subject("ann", "case-2")
    store.release_subject("newcomer")
    assert [*store.holds()] == []
    assert store.verify()


@pytest.mark.parametrize("earlier", [..., "bob"])
@pytest.mark.parametrize("is_held_first", [False, True])
def test_a_session_that_came_to_a_held_subject_after_the_backup_stays_held(
    site, earlier, is_held_first
):
    uid, _ = site.add("chat", subject=earlier), site.add("bystander", subject="ann")
    site.store.session("bystander").sync.describe(metadata={"title": "Refund"})
    for name in ("case-1", "case-2", "case-3") * is_held_first:
        site.store.hold_subject("ann", name)
    backup = site.back_up()
    site.store.session("chat").sync.describe(subject="ann")
    assert ("join_hold" in str(site.entries()), site.store.verify().ok) == (is_held_first, True)
    for name in ("case-1", "case-2", "case-3"):
        site.store.hold_subject("ann", name)
    site.store.release_subject("ann", "case-1")
    store = site.restore(backup)
    with pytest.raises(HoldError, match="under 2 legal hold"):
        store.erase("chat")
    assert [each.uid for each in store.record_restore().repeated if each.kind == "hold"] == [
        uid
    ] * 2
    store.release("chat", "case-2")
    with pytest.raises(HoldError, match="under 1 legal hold"):
        store.erase("chat")
    store.release("chat", "case-3")
    assert store.erase("chat").erased
    assert store.verify()


def test_a_session_that_left_a_released_subject_is_not_held_again(sqlite_site):
    sqlite_site.add("chat")
    backup, store = sqlite_site.back_up(), sqlite_site.store
    store.hold_subject("ann")
    store.session("chat").sync.describe(subject="ann")
    store.release_subject("ann")
    store.session("chat").sync.describe(subject="bob")
    store.erase_subject("ann")
    sqlite_site.restore(backup).record_restore()
    assert [*sqlite_site.store.holds()] == []


def test_a_session_that_an_import_gave_a_held_subject_stays_held(site, tmp_path):
    source = tmp_path / "chat.jsonl"
    source.write_text(json.dumps(said("hello")[0]))
    site.store.import_from(source, session_id="chat")
    site.store.hold_subject("ann")
    backup = site.back_up()
    site.store.import_from(source, session_id="chat", subject="ann")
    site.restore(backup).record_restore()
    assert site.store.session("chat").sync.info().holds == ["default"]


def test_sessions_that_are_newer_than_the_backup_are_listed_and_stay_erased(site, tmp_path):
    def is_refused(store):
        with pytest.raises(FormatError, match="it was erased here"):
            store.import_from(source, session_id="erased")
        return "erased" not in [each.session_id for each in store.sessions()]

    source = tmp_path / "chat.jsonl"
    source.write_text(json.dumps(said("hello")[0]))
    site.add("old")
    backup = site.back_up()
    site.store.import_from(source, session_id="erased")
    [erased], held, _ = site.store.erase("erased").erased, site.add("held"), site.add("released")
    for name in ("held", "released"):
        site.store.hold(name)
    site.store.release("released")
    store = site.restore(backup)
    assert is_refused(store)
    lost = [(each.kind, each.uid) for each in store.record_restore().lost]
    assert lost == [("erase", erased.uid), ("hold", held)]
    assert store.admin_events()[-1].details["lost_holds"] == [held]
    assert is_refused(site.open())
    site.store.copy_to(tmp_path / "new.db", new_keys=True, key=(key := generate_key()))
    with Store(tmp_path / "new.db", key=key) as successor:
        assert is_refused(successor)
        assert successor.import_from(source, session_id="erased", include_erased=True).items == 1


def test_status_notes_that_a_restore_has_undone_a_rotation(sqlite_site):
    def note(store):
        return [each.remedy for each in store.status().findings if each.part == "key"]

    sqlite_site.add("chat")
    backup, keys = sqlite_site.back_up(), [generate_key(), sqlite_site.place.key]
    sqlite_site.open(key=keys).rotate_key()
    assert note(sqlite_site.store) == [None]
    sqlite_site.restore(backup, key=keys).record_restore()
    assert note(sqlite_site.store) == ["Run `turnlog rotate-key` before you drop an older key."]


def test_a_hold_on_a_subject_who_has_no_session_is_released_again(sqlite_site):
    sqlite_site.store.hold_subject("newcomer", "case-1")
    backup = sqlite_site.back_up()
    sqlite_site.store.release_subject("newcomer", "case-1")
    assert kinds(sqlite_site.restore(backup).record_restore().repeated) == ["release_subject"]
    assert [*sqlite_site.store.holds()] == []


def test_a_repeated_hold_keeps_its_name_under_new_keys(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    backup, key = sqlite_site.back_up(), generate_key()
    sqlite_site.store.hold("chat", "case-1")
    sqlite_site.restore(backup).record_restore()
    sqlite_site.store.copy_to(tmp_path / "new.db", new_keys=True, key=key)
    with Store(tmp_path / "new.db", key=key) as successor:
        successor.release("chat", "case-1")
        assert successor.erase("chat").erased


def test_acts_are_repeated_in_their_order_whatever_the_retention(site):
    site.add("chat", subject="ann")
    site.store.hold("chat", "case-1")
    site.store.hold_subject("ann", reason="about ann")
    site.store.set_retention(timedelta(days=1), allow=["erase_subject", "redact"])
    backup = site.back_up()
    site.store.release("chat", "case-1")
    site.store.release_subject("ann")
    site.store.erase_subject("ann", reason="request")
    site.store.reopen("chat")
    site.store.set_retention(timedelta(days=2))
    store = site.restore(backup)
    store.record_restore()
    assert (texts(store, "chat"), [*store.holds()]) == ([], [])
    assert (store.retention(), store.retention_allows()) == (timedelta(days=2), [])
    assert store.verify()


def test_a_subjects_name_leaves_the_admin_log_again(sqlite_site):
    sqlite_site.add("chat", subject="ann-lee")
    sqlite_site.store.hold_subject("ann-lee", reason="about ann-lee")
    backup = sqlite_site.back_up()
    sqlite_site.store.release_subject("ann-lee")
    sqlite_site.store.erase_subject("ann-lee")
    sqlite_site.restore(backup).record_restore()
    assert "ann-lee" not in str(sqlite_site.store.admin_events())


def test_a_change_of_policy_is_obeyed_and_then_repeated(sqlite_site):
    sqlite_site.add("chat")
    backup = sqlite_site.back_up()
    sqlite_site.store.set_policy(masks=["emails"])
    store = sqlite_site.restore(backup)
    sqlite_site.add("chat", "ann@example.com")
    assert "@" not in texts(store, "chat")[-1]
    assert kinds(store.record_restore().repeated) == ["policy"]
    assert list(sqlite_site.open().policy().masks) == ["emails"]


def test_a_hold_that_the_anchor_never_had_stops_a_repeated_erasure(sqlite_site):
    sqlite_site.add("chat", subject="ann")
    backup = sqlite_site.back_up()
    sqlite_site.store.erase("chat")
    store = sqlite_site.restore(backup)
    store.hold_subject("ann")
    with pytest.raises(HoldError, match="Release the hold or keep"):
        store.record_restore()
    with pytest.raises(TamperError, match="withheld"):
        texts(store, "chat")
    store.release_subject("ann")
    assert kinds(store.record_restore().repeated) == ["erase"]


def test_a_hold_is_not_placed_only_to_be_lifted_by_a_repeated_release(sqlite_site):
    sqlite_site.add("chat", subject="ann")
    backup = sqlite_site.back_up()
    sqlite_site.store.hold_subject("ann")
    sqlite_site.store.release_subject("ann")
    with pytest.raises(ConflictError, match="Give the hold another name"):
        sqlite_site.restore(backup).hold_subject("ann")


def test_a_hold_that_was_placed_again_too_early_can_be_released(sqlite_site):
    sqlite_site.add("chat", subject="ann")
    backup = sqlite_site.back_up()
    sqlite_site.store.erase("chat")
    sqlite_site.store.hold_subject("ann")
    store = sqlite_site.restore(backup)
    store.hold_subject("ann")
    with pytest.raises(HoldError):
        store.record_restore()
    store.release_subject("ann")
    assert kinds(store.record_restore().repeated) == ["erase", "hold_subject"]


@pytest.mark.parametrize("is_held_in_the_backup", [False, True])
def test_a_release_that_lost_its_subject_before_it_was_sent_counts(
    sqlite_site, is_held_in_the_backup
):
    site = sqlite_site
    site.add("chat", subject="ann-lee")
    backups = [site.back_up()]
    site.store.hold_subject("ann-lee")
    backups.append(site.back_up())
    away = site.anchor.rename(site.anchor.with_name("away"))
    site.store.release_subject("ann-lee")
    site.store.erase_subject("ann-lee")
    away.rename(site.anchor)
    site.store.upkeep()
    store = site.restore(backups[is_held_in_the_backup])
    assert "ann-lee" not in str([store.admin_events(), store.audit()])
    store.record_restore()
    assert (store.sessions(), [*store.holds()]) == ([], [])
    assert "ann-lee" not in str(store.admin_events())


def test_an_erasure_is_listed_once_with_the_forks_that_outlast_it(sqlite_site):
    sqlite_site.add("chat")
    sqlite_site.store.session("chat").sync.fork("fork")
    backup = sqlite_site.back_up()
    sqlite_site.store.erase("chat")
    sqlite_site.store.hold_subject("ann")
    for _ in range(3):
        result = sqlite_site.restore(backup).record_restore()
        assert (kinds(result.repeated), result.forks) == (["erase", "hold_subject"], ["fork"])
    sqlite_site.restore(backup).record_restore(keep=[result.repeated[0].uid])
    assert texts(sqlite_site.restore(backup), "chat") == ["words of chat"]


def test_a_redaction_spares_another_item_that_has_the_same_id(sqlite_site):
    site = sqlite_site
    site.add("chat", "first")
    early = site.back_up()
    site.add("chat", "innocent")
    late = site.back_up()
    site.restore(early).record_restore()
    site.add("chat", "secret")
    site.store.redact("secret")
    site.restore(late).record_restore()
    assert texts(site.store, "chat") == ["first", "innocent"]


def test_reasons_metadata_and_the_admin_logs_words_are_emptied(sqlite_site):
    store = sqlite_site.store
    session = store.session("chat", subject="ann").sync
    session.add_items(said("hello"), reason="a secret reason")
    session.describe(metadata={"title": "secret title"})
    store.session("chat", purpose="secret purpose").sync.get_items()
    store.scrub(reason="secret scrub")
    backup = sqlite_site.back_up()
    store.redact("secret")
    store = sqlite_site.restore(backup)
    store.record_restore()
    assert [*store.search("secret", everywhere=True)] == []
    assert (texts(store, "chat"), store.session("chat").sync.info().subject) == (["hello"], "ann")
    assert store.verify()


@pytest.mark.parametrize("state", graphs.STATES)
def test_a_graph_goes_on_after_a_repeated_redaction(sqlite_site, state):
    def graph(store):
        return graphs.agent(TurnlogSaver(store), state)

    note = {"note": {"secret key": ["secret", 7]}}
    graph(sqlite_site.store).invoke(graphs.ask("find secret", **note), graphs.thread())
    backup = sqlite_site.back_up()
    sqlite_site.store.redact("secret")
    store = sqlite_site.restore(backup)
    store.record_restore()
    assert [*store.search("secret", everywhere=True)] == []
    result = graph(store).invoke(graphs.ask("hello"), graphs.thread())
    assert len(result["messages"]) == 6
    assert "secret" not in str(result)


async def test_a_used_approval_cannot_be_used_again(site):
    def run(store, method, *input, answers, **options):
        config, session = RunConfig(tracing_disabled=True), store.session("chat")
        return method(
            support_agent(*answers), *input, session=session, run_config=config, **options
        )

    await run(site.store, Runner.run, "Refund secret", answers=[call("refund", order="A1")])
    [waiting] = await site.store.session("chat").pending()
    backup = site.back_up()
    await run(site.store, Runner.resume, answers=[], approve=[waiting.call_id])
    assert "resume" in [act["kind"] for act in site.entries()[-1]["acts"]]
    store = site.restore(backup)
    for repeated in (["resume"], []):
        assert await store.session("chat").pending() == []
        with pytest.raises(ConflictError, match="Someone else has resumed it"):
            await run(store, Runner.resume, answers=[], approve=[waiting.call_id])
        assert kinds(store.record_restore().repeated) == repeated
    assert [each.outcome for each in await store.session("chat").runs()] == ["lost"]


async def test_runs_can_be_read_after_a_repeated_redaction(sqlite_site):
    agent, config = support_agent(call("track", order="secret")), RunConfig(tracing_disabled=True)
    agent.instructions = "Keep the secret."
    await Runner.run(agent, "secret", session=sqlite_site.store.session("chat"), run_config=config)
    backup = sqlite_site.back_up()
    sqlite_site.store.redact("secret")
    store = sqlite_site.restore(backup)
    store.record_restore()
    records = await store.session("chat").runs(), await store.session("chat").model_calls()
    assert (len(records[1]), "secret" in str(records)) == (2, False)


def test_an_erasure_keeps_the_actors_that_it_first_kept(sqlite_site):
    for actor in ("clerk", "stranger"):
        sqlite_site.store.session("chat", actor=actor).sync.add_items(said("hi"))
    backup = sqlite_site.back_up()
    [erased] = sqlite_site.store.erase("chat", keep_actors=["clerk"]).erased
    sqlite_site.restore(backup).record_restore()
    assert [each.actor for each in sqlite_site.store.events(erased.uid)] == ["clerk", None, None]


def test_it_refuses_while_the_anchor_is_away_unless_forced(sqlite_site):
    sqlite_site.add("chat")
    sqlite_site.store.seal()
    sqlite_site.anchor.rename(sqlite_site.anchor.with_name("lost"))
    store = sqlite_site.open()
    with pytest.raises(UnavailableError, match=r"does not have this store's entries.*force=True"):
        store.record_restore()
    store.record_restore(force=True)
    assert (anchor_problem(store), len(sqlite_site.files())) == ("", 1)


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_backup_from_before_an_upgrade_is_behind(tmp_path, number, is_named):
    old, path = ROOT / f"tests/formats/{number}", tmp_path / "store.db"
    key = json.loads((old / "keys.json").read_text())["test_key"]
    anchor = tmp_path / "named" if is_named else None
    shutil.copy(old / "store.sqlite", path)
    with Store(path, key=key, anchor=anchor) as store:
        assert anchor_problem(store) == ""
        store.set_retention(timedelta(0), force=True)
        name = next(each.session_id for each in store.sessions() if not each.holds)
        store.erase(name)
    shutil.copy(old / "store.sqlite", path)
    with Store(path, key=key) as store:
        assert "behind its anchor" in anchor_problem(store)
    with Store(path, key=key, anchor=anchor) as store:
        assert name in [each.session_id for each in store.record_restore().repeated]
        assert store.verify()


def test_a_backup_from_before_new_keys_knows_that_the_store_went_on(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    backup = sqlite_site.back_up()
    sqlite_site.store.copy_to(tmp_path / "new.db", new_keys=True, key=generate_key())
    with pytest.raises(ConflictError, match="went on with another anchor"):
        sqlite_site.restore(backup).record_restore()


def test_postgres_has_to_be_told_that_there_is_no_anchor(postgres_place):
    store = postgres_place.open()
    assert "no anchor" in anchor_problem(store)
    with pytest.raises(ValueError, match="no anchor"):
        store.record_restore()
    postgres_place.open(anchor=False).close()
    assert store.status()
    assert store.verify(checkpoint=store.record_restore())


def test_the_command_shows_spares_and_repeats(sqlite_site, monkeypatch):
    kept, _ = sqlite_site.add("mistake"), sqlite_site.add("meant", "secret")
    backup = sqlite_site.back_up()
    sqlite_site.store.erase("mistake")
    sqlite_site.store.redact("secret")
    sqlite_site.store.hold("meant", "case-1")
    sqlite_site.restore(backup).close()
    monkeypatch.setenv("TURNLOG_DB", sqlite_site.place.url)
    monkeypatch.setenv("TURNLOG_KEY", sqlite_site.place.key)
    assert "behind its anchor" in shell.run("verify", code=3)
    assert "turnlog record-restore" in shell.run("show meant", code=3)
    shown = shell.run("record-restore --dry-run")
    assert f"Would repeat the erasure of session {kept} (mistake)." in shown
    assert "(meant), which empties 1 item." in shown
    result = json.loads(shell.run(f"record-restore --keep {kept} --json"))
    assert [each["kind"] for each in result["repeated"]] == ["redact", "hold"]
    assert [each["uid"] for each in result["spared"]] == [kept]
    assert "Holds on meant: none." in shell.run("release meant --name case-1")
    assert "OK" in shell.run("verify")


def test_init_asks_for_an_anchor_on_postgres(postgres_place, monkeypatch, tmp_path):
    monkeypatch.setenv("TURNLOG_DB", postgres_place.url)
    monkeypatch.setenv("TURNLOG_KEY", postgres_place.key)
    assert "--anchor" in shell.run("init", stream="stderr")
    assert "no anchor" in shell.run("status", code=1)
    assert "cannot be used" in shell.run(f"init --anchor {tmp_path}/no/such", code=1)
    assert shell.run(f"init --anchor {tmp_path}/anchor", stream="stderr") == ""
    assert f"{tmp_path}/anchor" in shell.run("status")

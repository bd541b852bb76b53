import pytest

import turnlog
from support import said
from turnlog.compliance import erase


@pytest.fixture
def family(store):
    chat = store.session("chat", subject="ana").sync
    chat.add_items(said("secret"))
    chat.fork("child").sync.fork("grandchild")
    store.session("other", subject="ana").sync.add_items(said("other"))
    return store


def ids(sessions):
    return sorted(each.session_id for each in sessions)


def test_only_the_owner_erases(family):
    with pytest.raises(turnlog.SubjectError):
        family.erase("chat", subject="ben", forks=True)
    with pytest.raises(ValueError, match="subject is None"):
        family.erase("chat", subject=None)
    assert len(family.sessions()) == 4
    result = family.erase("chat", subject="ana")
    assert (ids(result.erased), result.forks) == (["chat"], ["child", "grandchild"])
    with pytest.raises(turnlog.SubjectError):
        family.erase("chat", subject="ben", forks=True)


def test_forks_go_along_and_are_sealed(family):
    planned = family.erase("chat", forks=True, dry_run=True)
    assert (len(family.sessions()), planned.checkpoint) == (4, None)
    result = family.erase("chat", forks=True)
    assert ids(result.erased) == ids(planned.erased) == ["chat", "child", "grandchild"]
    assert (result.forks, planned.forks, ids(family.sessions())) == ([], [], ["other"])
    assert int(result.checkpoint.split("\n")[1]) == 6


def test_forks_are_found_past_sessions_that_were_erased_before(family):
    family.erase("chat")
    family.erase("child")
    assert ids(family.erase("chat", forks=True).erased) == ["grandchild"]
    assert family.erase("unknown", forks=True).erased == []


def test_a_held_fork_and_another_persons_fork_are_kept(family):
    family.hold("child")
    family.session("grandchild").sync.describe(subject="ben")
    result = family.erase("chat", subject="ana", forks=True)
    kept = {each.session_id: each.cause for each in result.kept}
    assert (ids(result.erased), kept) == (["chat"], {"child": "hold", "grandchild": "subject"})


def test_a_held_session_keeps_its_forks(family):
    family.hold("chat")
    with pytest.raises(turnlog.HoldError):
        family.erase("chat", forks=True)
    assert len(family.sessions()) == 4


def test_a_fork_made_meanwhile_goes_too(family, monkeypatch):
    erase_all = erase._erase_all

    def after_a_fork(*arguments, **options):
        monkeypatch.undo()
        family.session("grandchild").sync.fork("late")
        return erase_all(*arguments, **options)

    monkeypatch.setattr(erase, "_erase_all", after_a_fork)
    assert "late" in ids(family.erase("chat", forks=True).erased)


def test_a_session_falsely_filed_as_a_fork_is_not_erased(family, place):
    place.sql(
        "UPDATE turnlog_sessions SET origin = "
        "(SELECT origin FROM turnlog_sessions WHERE uid = :fork) WHERE uid = :other",
        fork=bytes.fromhex(family.session("child").sync.info().uid),
        other=bytes.fromhex(family.session("other").sync.info().uid),
    )
    result = family.erase("chat", forks=True)
    assert [(each.session_id, each.cause) for each in result.kept] == [(None, "damaged")]
    assert family.session("other").sync.get_items() == said("other")

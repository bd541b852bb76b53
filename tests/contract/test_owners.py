import pytest

from support import said
from turnlog import ErasedError, SubjectError


def test_no_subject_does_not_open_a_session_that_has_one(store):
    store.session("chat", subject="ann").sync.add_items(said("private"))
    nobody = store.session("chat", subject=None).sync
    for call in (nobody.get_items, nobody.info, nobody.pop_item, lambda: nobody.fork("copy")):
        with pytest.raises(SubjectError, match="subject=None"):
            call()
    with pytest.raises(SubjectError):
        nobody.add_items(said("more"))
    assert store.session("chat").sync.get_items() == said("private")
    assert {event.details["cause"] for event in store.audit(kind="refusal")} == {"subject"}


def test_no_subject_opens_a_session_that_has_none_and_so_does_its_fork(store):
    nobody = store.session("chat", subject=None).sync
    nobody.add_items(said("hello"))
    copy = nobody.fork("copy").sync
    assert (nobody.info().subject, copy.get_items()) == (None, said("hello"))
    store.session("copy").sync.describe(subject="ann")
    with pytest.raises(SubjectError):
        copy.get_items()


def test_no_subject_does_not_learn_that_someones_session_was_erased(store):
    store.session("hers", subject="ann").sync.add_items(said("a"))
    store.session("nobodys").sync.add_items(said("a"))
    store.erase("hers"), store.erase("nobodys")
    with pytest.raises(SubjectError):
        store.session("hers", subject=None).sync.get_items()
    with pytest.raises(ErasedError):
        store.session("nobodys", subject=None).sync.get_items()

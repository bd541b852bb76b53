import pytest

from support import said


@pytest.fixture
def store(sqlite_place):
    return sqlite_place.open()


def chats(*ids, **fields):
    return [{"session_id": each, "items": said("Hi"), **fields} for each in ids]


def subjects(store):
    return {info.session_id: info.subject for info in store.sessions()}


def test_an_erasure_request_finds_sessions_that_a_second_run_gave_a_subject(store, load):
    load(chats("a"))
    assert load(chats("a", "b"), subject="ann").items == 1
    assert subjects(store) == {"a": "ann", "b": "ann"}
    store.erase_subject("ann")
    assert store.sessions() == []


@pytest.mark.parametrize(("pattern", "found"), [(r"user-(\d+)", "7"), (r"user-\d+", "user-7")])
def test_a_session_in_whose_id_no_subject_is_found_is_left_out(store, load, pattern, found):
    problems, given = [], chats("web:user-7:1", "guest") + chats("own", subject="bob")
    load(given, subject_from=pattern, on_problem=problems.append)
    assert subjects(store) == {"web:user-7:1": found, "own": "bob"}
    assert [(each.session_id, "no subject" in each.what) for each in problems] == [("guest", True)]


def test_a_session_is_never_given_to_someone_else(store, load):
    load(chats("here"), subject="bob")
    problems = []
    load(chats("here") + chats("there", subject="bob"), subject="ann", on_problem=problems.append)
    assert ["another subject" in each.what for each in problems] == [True, True]
    assert subjects(store) == {"here": "bob"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"subject": ""}, "empty"),
        ({"subject_from": "("}, "no regular expression"),
        ({"subject": "a", "subject_from": "a"}, "not both"),
    ],
)
def test_a_bad_option_imports_nothing(store, load, options, cause):
    with pytest.raises(ValueError, match=cause):
        load(chats("a"), **options)
    assert store.sessions() == []

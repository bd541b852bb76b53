import threading
from contextlib import contextmanager


def writes_held_up(store, *session_ids):
    """Keeps the sessions' locks, as a slow writer would."""
    return locks_held(store, *(store._backend.ref(each).lookup for each in session_ids or ["chat"]))


@contextmanager
def locks_held(store, *locks):
    backend, holding, release = store._backend, threading.Event(), threading.Event()

    def hold(transaction):
        holding.set()
        release.wait(60)

    thread = threading.Thread(target=backend.database.write, args=(locks, hold))
    thread.start()
    assert holding.wait(30)
    try:
        yield
    finally:
        release.set()
        thread.join()

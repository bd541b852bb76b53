"""A database with an anchor, and the backups and restores that an operator makes of it."""

import json
from pathlib import Path

from support import said


class Site:
    def __init__(self, place, folder):
        self.place, self.anchor, self.store = place, Path(folder), None

    def open(self, **options):
        """Closes the store that is open, and opens it again as a new process would."""
        self.close()
        self.store = self.place.open(**{"anchor": self.anchor, **options})
        return self.store

    def close(self):
        if self.store:
            self.store.close()

    def add(self, name, *texts, subject=...):
        """Adds to a session, and returns its uid."""
        session = self.store.session(name, subject=subject).sync
        session.add_items(said(*texts or [f"words of {name}"]))
        return session.info().uid

    def back_up(self):
        return self.place.dump()

    def restore(self, backup, **options):
        self.close()
        self.place.restore(backup)
        return self.open(**options)

    def files(self):
        return {path: path.read_bytes() for path in sorted(self.anchor.glob("*/*"))}

    def entries(self):
        return [json.loads(data.splitlines()[0]) for data in self.files().values()]


def texts(store, name):
    return [item["content"] for item in store.session(name).sync.get_items()]


def anchor_findings(store):
    return [(each.level, each.what) for each in store.status().findings if each.part == "anchor"]


def anchor_problem(store):
    """Returns what `status` holds against the anchor, or "" if it has nothing."""
    return "".join(what for level, what in anchor_findings(store) if level == "problem")

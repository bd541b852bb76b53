"""Adds events to a test's own store as someone could who has the database but no key."""

import copy

import msgspec

from turnlog.format import events
from turnlog.format.head import apply, decode_head, encode_head, has_snapshot
from turnlog.format.kinds import KINDS
from turnlog.keys.keyring import MAC_BYTES
from turnlog.log.append import listed_time

NO_MAC = bytes(MAC_BYTES)


class Forger:
    """Changes a copy of a dump. All that needs no key is kept consistent."""

    def __init__(self, dump):
        self.dump = copy.deepcopy(dump)
        self.store_id = dump["turnlog_store"][0]["store_id"]

    def rows(self, table, uid):
        return [row for row in self.dump[f"turnlog_{table}"] if row["uid"] == uid]

    def add(self, table, **row):
        self.dump[f"turnlog_{table}"].append(row)

    def delete(self, table, uid):
        rows = self.dump[f"turnlog_{table}"]
        rows[:] = [row for row in rows if row["uid"] != uid]

    def set(self, table, uid, **values):
        for row in self.rows(table, uid):
            row.update(values)

    def content(self, uid, content_id):
        return next(row for row in self.rows("contents", uid) if row["id"] == content_id)

    def head(self, uid):
        return decode_head(self.rows("heads", uid)[0]["state"][MAC_BYTES:])

    def store_content(self, uid, content_id, ciphertext=b"forged"):
        """For the next event, and in the place of any row with that id. Returns its digest."""
        rows = self.dump["turnlog_contents"]
        rows[:] = [row for row in rows if (row["uid"], row["id"]) != (uid, content_id)]
        version = self.head(uid).version + 1
        self.add("contents", uid=uid, id=content_id, version=version, ciphertext=ciphertext)
        return events.ciphertext_digest(ciphertext) + bytes(32)

    def append(self, uid, kind, **fields):
        before = self.head(uid)
        version = before.version + 1
        plain = events.Header(
            1, kind, before.time, before.hash, b"nonce", None, before.next_id, b""
        )
        header = msgspec.structs.replace(plain, **fields)
        record = events.encode_header(header)
        digest = events.event_hash(self.store_id, uid, version, record)
        plain_add = msgspec.structs.replace(header, kind="add")
        stored = {row["number"]: row["parts"] for row in self.rows("pages", uid)}
        head, pages = apply(
            before,
            events.StoredEvent(version, header if kind in KINDS else plain_add, digest),
            lambda wanted: [stored[page.number] for page in wanted],
        )
        state = NO_MAC + encode_head(head)
        row = {"kind": kind, "operation": None, "mac": NO_MAC, "header": record}
        self.add("events", uid=uid, version=version, **row)
        self.set("heads", uid, last_version=version, time=listed_time(uid, head), state=state)
        for number, parts in pages.items():
            self.add("pages", uid=uid, number=number, parts=parts)
        if has_snapshot(version):
            self.add("snapshots", uid=uid, version=version, time=head.time, state=state)

    def add_leaves(self):
        """Gives each event that lacks one a leaf, though no checkpoint can be signed for it."""
        leaves = self.dump["turnlog_leaves"]
        for row in self.dump["turnlog_events"]:
            uid, version = row["uid"], row["version"]
            if version not in [leaf["version"] for leaf in self.rows("leaves", uid)]:
                digest = events.event_hash(self.store_id, uid, version, row["header"])
                self.add("leaves", position=len(leaves) + 1, uid=uid, version=version, hash=digest)
                self.set("heads", uid, sealed=version)

"""Bundles carry what aics-witness and `openssl ts` said of their checkpoint."""

import io
from datetime import UTC, datetime, timedelta

from support import said
from support.bundle_vectors import exported, joined, parsed
from support.shell import run
from turnlog import verify_bundle


def test_a_bundle_existed_by_a_time_according_to_these(sqlite_place, witnessed, one, two, tsa):
    store = witnessed(sqlite_place, one, two, tsa_url=tsa.url)
    start = datetime.now(UTC) - timedelta(seconds=1)
    store.session("chat").sync.add_items(said("Hello"))
    trust = {"witnesses": [one.key, two.key], "tsa_certificate": tsa.certificate}

    def check(data, **options):
        return verify_bundle(io.BytesIO(data), store.verifier_key, **options)

    earlier, data = parsed(exported(store, "chat")), exported(store, "chat")
    page = exported(store, "chat", html=True)
    from_a_reader = exported(sqlite_place.open(read_only=True), "chat")
    for file in (data, page, from_a_reader):
        report = check(file, **trust)
        assert (report.problems, len(report.attestations)) == ([], 3)
        assert start <= report.existed_by <= datetime.now(UTC)
    assert b"The witness <bdi>one.example</bdi>, at %d" % start.year in page
    assert b"A timestamp authority" in page
    assert "2 cosignatures prove nothing" in " ".join(check(data).unchecked)
    backdated = parsed(data)
    backdated[0]["timestamps"] = earlier[0]["timestamps"]
    for forged in (joined(backdated), data.replace(b"Hello", b"Jello")):
        report = check(forged, **trust)
        assert (report.ok, report.complete, report.existed_by) == (False, False, None)


def test_the_commands_ask_and_check_them(sqlite_place, one, two, tsa, tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_DB", sqlite_place.url)
    monkeypatch.setenv("TURNLOG_KEY", sqlite_place.key)
    store, path = sqlite_place.open(), tmp_path / "chat.html"
    store.session("chat").sync.add_items(said("Hello"))
    one.learn(store.verifier_key)  # The other refuses a store that it does not know.
    asked = f"--witness {one.key} {one.url} --witness {two.key} {two.url} --tsa-url {tsa.url}"
    told = run(f"export chat --format html -o {path} {asked}")
    assert "Also signed by one.example, a timestamp authority." in told
    verify = f"verify --bundle {path} --verifier-key {store.verifier_key}"
    verify += f" --witness {one.key} --witness {two.key} --tsa-certificate {tsa.path}"
    assert "first 2 events existed by" in run(f"{verify} --quorum 1")
    assert "no cosignature by two.example" in run(verify, 3)

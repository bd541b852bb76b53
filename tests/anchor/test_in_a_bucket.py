import secrets
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from support import said
from support.object_store import CREDENTIALS, s3_server
from support.sites import Site, anchor_findings, anchor_problem, texts
from turnlog import TamperError


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as client:
        yield client


@pytest.fixture
def site(s3, sqlite_place, monkeypatch):
    settings = {"AWS_ENDPOINT_URL_S3": s3.meta.endpoint_url, "AWS_DEFAULT_REGION": "us-east-1"}
    for name, value in (CREDENTIALS | settings | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    made = Site(sqlite_place, "")
    made.anchor = f"s3://locked/{secrets.token_hex(4)}/"
    made.open()
    return made


def test_a_locked_bucket_keeps_erasures_from_several_hosts_through_a_restore(site, s3):
    def erase_some(host):
        store = site.place.open()
        for name in names[host::2]:
            store.erase(name)

    names = [f"chat-{number}" for number in range(6)]
    for name in names:
        site.add(name)
    backup = site.back_up()
    with ThreadPoolExecutor(2) as hosts:
        list(hosts.map(erase_some, range(2)))
    store = site.restore(backup, anchor=None)
    with pytest.raises(TamperError, match="withheld"):
        texts(store, "chat-0")
    assert len(store.record_restore().repeated) == 6
    assert (store.verify().problems, [level for level, _ in anchor_findings(store)]) == ([], ["ok"])

    found = s3.list_object_versions(Bucket="locked", Prefix=site.anchor.split("/")[3])
    versions = found["Versions"]
    assert len({each["Key"] for each in versions}) == len(versions) > 1
    assert "DeleteMarkers" not in found
    with pytest.raises(ClientError):  # so the lock was in force
        s3.delete_object(
            Bucket="locked", Key=versions[0]["Key"], VersionId=versions[0]["VersionId"]
        )


@pytest.mark.parametrize("fault", ["no server", "wrong secret"])
def test_the_store_goes_on_without_its_bucket_and_then_catches_up(site, monkeypatch, fault):
    site.add("chat")
    site.store.seal()
    backup = site.back_up()
    with monkeypatch.context() as patched, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if fault == "no server":
            patched.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{closed.getsockname()[1]}")
        else:
            patched.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        store = site.open()
        store.session("other").sync.add_items(said("hello"))
        assert store.erase("chat").erased
        assert "cannot be used" in anchor_problem(store)
        assert "wrong-secret" not in str(store.status())
        site.close()
    site.open().upkeep()
    assert anchor_problem(site.store) == ""
    assert [each.session_id for each in site.restore(backup).record_restore().repeated] == ["chat"]


def test_a_bucket_that_is_not_there_is_named(site):
    assert "NoSuchBucket" in anchor_problem(site.open(anchor="s3://no-such-bucket"))

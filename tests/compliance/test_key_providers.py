import json
import os
import re
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import hvac
import pytest
from moto.server import ThreadedMotoServer

from support import in_background, require, said
from throwaway_postgres import free_port
from turnlog import AwsKmsKey, Store, UnavailableError, VaultKey, WrongKeyError, generate_key


class Kms:
    address = "AWS_ENDPOINT_URL"

    def new_uri(self):
        with closing(boto3.Session().client("kms", region_name="eu-west-1")) as client:
            return f"awskms://{client.create_key()['KeyMetadata']['Arn']}"

    missing_uri = "awskms://alias/typo?region=eu-west-1"


class Vault:
    address = "VAULT_ADDR"
    missing_uri = "vault://transit/typo"

    def __init__(self, client):
        self.transit = client.secrets.transit

    def new_uri(self, **options):
        self.transit.create_key(name := os.urandom(4).hex(), **options)
        return f"vault://transit/{name}"


@pytest.fixture(scope="module")
def moto_url():
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()
    server._server.server_close()


@pytest.fixture
def kms(moto_url, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in {
        "AWS_ENDPOINT_URL": moto_url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
    }.items():
        monkeypatch.setenv(name, value)
    return Kms()


@pytest.fixture(scope="module")
def vault_client():
    require(shutil.which("vault"), "needs the `vault` program on PATH")
    address, token = f"127.0.0.1:{free_port()}", os.urandom(8).hex()
    command = ["vault", "server", "-dev", "-dev-no-store-token", f"-dev-listen-address={address}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, f"-dev-root-token-id={token}"], **quiet) as server:
        client = hvac.Client(f"http://{address}", token)
        try:
            for _ in range(300):
                with suppress(OSError, hvac.exceptions.VaultError):
                    client.sys.enable_secrets_engine("transit")
                    break
                time.sleep(0.1)
            yield client
        finally:
            client.adapter.close()
            server.kill()


@pytest.fixture
def vault(vault_client, monkeypatch):
    monkeypatch.setenv("VAULT_ADDR", vault_client.url)
    monkeypatch.setenv("VAULT_TOKEN", vault_client.token)
    return Vault(vault_client)


@pytest.fixture(params=["kms", "vault"])
def service(request):
    return request.getfixturevalue(request.param)


def test_a_store_moves_to_a_service_and_back(service, sqlite_place, monkeypatch):
    place, uri = sqlite_place, service.new_uri()
    place.open().session("chat").sync.add_items(said("a"))
    monkeypatch.setenv("TURNLOG_KEY", f"{uri},{place.key}")
    place.open(key=None).rotate_key()
    assert place.open(key=uri).session("chat").sync.get_items() == said("a")
    for wrong in (place.key, service.new_uri(), service.missing_uri):
        with pytest.raises(WrongKeyError):
            place.open(key=wrong)
    place.open(key=[place.key, uri]).rotate_key()
    assert place.open().verify()


def test_an_unreachable_service_is_never_a_wrong_key(service, sqlite_place, monkeypatch):
    uri = service.new_uri()
    store = sqlite_place.open(key=uri)
    monkeypatch.setenv(service.address, f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UnavailableError, match=r"ConnectionError: Connection refused"):
        sqlite_place.open(key=[uri, generate_key()])
    store.session("chat").sync.add_items(said("a"))  # An open store does not ask again.


def test_a_mistyped_key_makes_no_store_and_no_key(service, tmp_path):
    for _ in range(2):
        with pytest.raises(WrongKeyError, match="typo"):
            Store(tmp_path / "chats.db", key=service.missing_uri)


@pytest.mark.parametrize("derived", [False, True])
def test_vault_binds_the_context_whatever_the_kind_of_key(vault, derived):
    key = VaultKey(vault.new_uri(derived=derived).split("/")[-1])
    wrapped = key.wrap(b"secret", "one store")
    assert key.unwrap(wrapped, "one store") == b"secret"
    with pytest.raises(WrongKeyError):
        key.unwrap(wrapped, "another store")


@pytest.mark.parametrize("key_type", ["rsa-2048", "rsa-4096", "ed25519", "ecdsa-p256"])
def test_a_vault_key_of_the_wrong_type_is_no_outage(vault, vault_client, sqlite_place, key_type):
    name = vault.new_uri(key_type=key_type).split("/")[-1]
    wrong, right = VaultKey(name, client=vault_client), vault.new_uri()
    for _ in ("making", "opening"):
        with pytest.raises(WrongKeyError, match=r"wrong type.*symmetric"):
            sqlite_place.open(key=wrong)
        sqlite_place.open(key=right)
    with pytest.raises(WrongKeyError, match="wrong type"):
        sqlite_place.open(key=[wrong, right]).rotate_key()
    assert sqlite_place.open(key=right).verify()


def test_kms_binds_the_context(kms):
    key = AwsKmsKey(kms.new_uri().removeprefix("awskms://"))
    with pytest.raises(WrongKeyError):
        key.unwrap(key.wrap(b"secret", "one store"), "another store")


def test_a_refused_token_is_not_a_wrong_key(vault, monkeypatch):
    uri = vault.new_uri()
    monkeypatch.setenv("VAULT_TOKEN", "hunter2")
    with pytest.raises(UnavailableError, match=r"Forbidden: .*permission denied") as raised:
        Store(":memory:", key=uri)
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def kms_client(kms):
    with closing(boto3.Session().client("kms", region_name="eu-west-1")) as client:
        yield client


@pytest.fixture
def alias(kms_client):
    """An alias, the key that it names, and another key."""
    old, new = (kms_client.create_key()["KeyMetadata"]["Arn"] for _ in range(2))
    kms_client.create_alias(AliasName=(name := f"alias/{os.urandom(4).hex()}"), TargetKeyId=old)
    return name, old, new


@pytest.mark.parametrize("as_arn", [False, True])
def test_a_repointed_alias_says_which_key_to_add_and_rotation_follows_it(
    kms_client, alias, sqlite_place, as_arn, monkeypatch
):
    name, old, new = alias
    uri = f"awskms://{old.partition('key/')[0] * as_arn}{name}?region=eu-west-1"
    sqlite_place.open(key=uri).session("chat").sync.add_items(said("a"))
    kms_client.update_alias(AliasName=name, TargetKeyId=new)
    with pytest.raises(WrongKeyError, match=f"under the key {old[-36:]}") as raised:
        sqlite_place.open(key=uri)
    monkeypatch.setenv("TURNLOG_KEY", re.findall(r"TURNLOG_KEY='(.*?)'", str(raised.value))[0])
    sqlite_place.open(key=None).rotate_key()
    kms_client.disable_key(KeyId=old)
    for key in (uri, f"awskms://{new}"):
        assert sqlite_place.open(key=key).session("chat").sync.get_items() == said("a")


def test_status_fails_while_a_repointed_alias_would_fail_a_restart(kms_client, alias, sqlite_place):
    name, old, new = alias
    store = sqlite_place.open(key=AwsKmsKey(name, client=kms_client))
    with_both = sqlite_place.open(key=[AwsKmsKey(each, client=kms_client) for each in (name, old)])
    kms_client.update_alias(AliasName=name, TargetKeyId=new)
    [problem] = [each for each in store.status().findings if each.level == "problem"]
    assert (problem.part, old[-36:] in problem.what) == ("key", True)
    assert with_both.status()
    store.rotate_key()
    assert store.status()


def test_a_rotation_that_was_cut_off_ends_on_the_aliass_new_key(kms_client, alias, sqlite_place):
    name, _, new = alias
    store = sqlite_place.open(key=AwsKmsKey(name, client=kms_client))
    with pytest.raises(ZeroDivisionError):
        store.rotate_key(progress=lambda *counts: 1 / 0)
    kms_client.update_alias(AliasName=name, TargetKeyId=new)
    store.rotate_key()
    assert sqlite_place.open(key=AwsKmsKey(new, client=kms_client)).verify()


def test_a_disabled_key_behind_a_repointed_alias_is_named(kms_client, alias, sqlite_place):
    name, old, new = alias
    sqlite_place.open(key=(running := AwsKmsKey(name, client=kms_client)))
    kms_client.update_alias(AliasName=name, TargetKeyId=new)
    kms_client.disable_key(KeyId=old)
    for key in (running, [AwsKmsKey(each, client=kms_client) for each in (name, old)]):
        with pytest.raises(UnavailableError, match=rf"{old[-36:]}.*DisabledException: .*disabled"):
            sqlite_place.open(key=key)


@pytest.mark.parametrize("column", ["keyring", "next_keyring"])
@pytest.mark.parametrize("says_so", [True, False])
def test_an_alias_accepts_no_keyring_under_another_key_of_its_account(
    kms_client, alias, sqlite_place, column, says_so
):
    name, ours, theirs = alias
    running = sqlite_place.open(key=AwsKmsKey(name, client=kms_client))
    planted = running._backend.keyrings.latest.successor().lock(
        AwsKmsKey(theirs, client=kms_client)
    )
    if not says_so:
        planted = planted.replace(theirs[-36:].encode(), ours[-36:].encode(), 1)
    sqlite_place.tamper(f"UPDATE turnlog_store SET {column} = :planted", planted=planted)
    asked = []
    kms_client.meta.events.register(
        "provide-client-params.kms", lambda params, **_: asked.append(params["KeyId"])
    )
    for call in (
        running.sessions,
        lambda: sqlite_place.open(key=AwsKmsKey(name, client=kms_client)),
    ):
        # moto denies access where KMS would say that the key is incorrect.
        with pytest.raises(WrongKeyError if says_so else UnavailableError) as raised:
            call()
        assert ("may have planted" in str(raised.value)) or not says_so
    assert set(asked) <= {name, ours}


def test_renaming_a_tenant_keeps_it_under_the_key_that_an_alias_has_left(
    kms_client, alias, sqlite_place, tmp_path
):
    name, old, new = alias
    store = sqlite_place.open(key=AwsKmsKey(name, client=kms_client))
    kms_client.update_alias(AliasName=name, TargetKeyId=new)
    store.copy_to(tmp_path / "tenants", tenant="acme")
    with Store(tmp_path / "tenants", tenant="acme", key=AwsKmsKey(old, client=kms_client)) as copy:
        assert copy.verify()


def test_every_key_that_failed_says_why(kms, vault, sqlite_place):
    uri = vault.new_uri()
    sqlite_place.open(key=uri)
    vault.transit.rotate_key(name := uri.split("/")[-1])
    vault.transit.update_key_configuration(name, min_decryption_version=2)
    with pytest.raises(WrongKeyError, match=r"no transit key 'typo'.*too old"):
        sqlite_place.open(key=[vault.missing_uri, uri])
    with pytest.raises(UnavailableError, match=r"no handler for route.*too old"):
        sqlite_place.open(key=["vault://unmounted/key", uri])


class Gateway(BaseHTTPRequestHandler):
    """Answers with its server's `statuses`, quoting the request, and then relays to `upstream`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.statuses:
            status, words = self.server.statuses.pop(0), f"try later {self.headers} {body}"
            answer = json.dumps({"errors": [words], "__type": "Busy", "message": words}).encode()
        else:
            with closing(HTTPConnection(self.server.upstream.removeprefix("http://"))) as upstream:
                upstream.request("POST", self.path, body, dict(self.headers))
                response = upstream.getresponse()
                status, answer = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "3600")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setattr("turnlog.keys.providers._VAULT_BACKOFF", 0, raising=False)
    with HTTPServer(("127.0.0.1", 0), Gateway) as server, in_background(server):

        def before(service, statuses):
            server.upstream, server.statuses = os.environ[service.address], statuses
            monkeypatch.setenv(service.address, f"http://127.0.0.1:{server.server_port}")

        yield before


def test_vault_is_asked_again_when_it_lags_or_is_busy(vault, gateway, sqlite_place):
    uri = vault.new_uri()
    sqlite_place.open(key=uri).session("chat").sync.add_items(said("a"))
    gateway(vault, [412, 429, 500, 503])
    assert sqlite_place.open(key=uri).session("chat").sync.get_items() == said("a")


@pytest.mark.parametrize(("status", "tries"), [(503, 5), (403, 1)])
def test_vault_is_not_asked_for_ever(vault, gateway, status, tries):
    uri = vault.new_uri()
    gateway(vault, statuses := [status] * 9)
    with pytest.raises(UnavailableError, match="try later"):
        Store(":memory:", key=uri)
    assert 9 - len(statuses) == tries


def test_a_vault_client_that_was_passed_keeps_its_own_retries(vault, gateway):
    name = vault.new_uri().split("/")[-1]
    gateway(vault, [503])
    client = hvac.Client()
    with closing(client.adapter), pytest.raises(UnavailableError, match="VaultDown"):
        Store(":memory:", key=VaultKey(name, client=client))
    assert [each.max_retries.total for each in client.adapter.session.adapters.values()] == [0, 0]


@pytest.mark.parametrize("token", ["hunter2", "hunter2\nmore"])
def test_a_cause_never_shows_the_token(service, gateway, monkeypatch, token):
    uri = service.new_uri()
    gateway(service, [403])
    for name in ("VAULT_TOKEN", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, token)
    with pytest.raises(UnavailableError, match=r"try later|Header|HTTPClientError") as raised:
        Store(":memory:", key=uri)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_provider_that_cannot_unwrap_never_locks_a_store(sqlite_place):
    class OneWay:
        def wrap(self, secret, context):
            return b"gone"

        def unwrap(self, wrapped, context):
            raise WrongKeyError

    sqlite_place.open()
    with pytest.raises(WrongKeyError):
        sqlite_place.open(key=[OneWay(), sqlite_place.key]).rotate_key()
    assert sqlite_place.open().verify()


@pytest.mark.parametrize(
    ("uri", "module", "extra"),
    [("awskms://alias/a", "boto3", "aws"), ("vault://a/b", "hvac", "vault")],
)
def test_a_missing_client_names_the_extra(uri, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UnavailableError, match=f"`{extra}` extra"):
        Store(":memory:", key=uri)


def test_an_unknown_uri_is_explained():
    with pytest.raises(WrongKeyError, match="awskms://KEY-ID"):
        Store(":memory:", key="gcpkms://key")

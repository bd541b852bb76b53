import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import said
from support.serving import READ, WRITE, serving
from support.shell import run, values


@pytest.fixture(autouse=True)
def shell(home, key, tmp_path, monkeypatch, no_settings_from_the_environment):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_DB", home)
    monkeypatch.setenv("TURNLOG_KEY", key)


def test_a_tenant_from_init_to_destroy():
    line = json.dumps({"session_id": "chat", "items": said("hello")})
    assert "No tenant" in run("import - --tenant acme", 1, input=line)
    [made] = values("init --tenant acme")
    assert "--tenant" in run("import -", 1, input=line)
    run("--tenant acme import -", input=line)
    assert "hello" in run("show chat --tenant acme")
    run("ls --tenant ''", 1)
    run("seal --tenant acme -o checkpoint")
    run(f"verify --tenant acme --checkpoint checkpoint --verifier-key {made['verifier_key']}")
    run("keygen -o new")
    moved = run("copy out.db --tenant acme --new-keys --to-key-file new --checkpoint checkpoint")
    assert "Copied and verified 1 session" in moved
    assert "has moved" in run("seal --tenant acme", 1)
    assert "hello" in run("show chat --db out.db --key-file new")
    assert "--tenant" in run("destroy --reason left -y", 2)
    assert "Would destroy acme: 1 session" in run("destroy --tenant acme --dry-run")
    assert values("tenants") == [{"name": "acme"}]
    Path("statement").write_text(run("destroy --tenant acme --reason left -y"))
    [said_so] = values(f"verify --statement statement --verifier-key {made['verifier_key']}")
    assert (said_so["tenant"], said_so["reason"], values("tenants")) == ("acme", "left", [])


@pytest.mark.parametrize("kind", ["sqlite"], indirect=True)
def test_a_token_that_is_bound_to_a_tenant_reaches_no_other(tenants, home, key):
    for name in ("acme inc", "other"):
        tenants.create(name).session("chat").sync.add_items(said(name))
    tokens = f"theirs:rw/acme%20inc:{WRITE},ours:ro:{READ}"
    with serving(SimpleNamespace(url=home, key=key), "--all-tenants", tokens=tokens) as server:

        def read(token, **query):
            status, reply = server.call("/v1/items", token=token, session_id="chat", **query)
            return reply["items"][0]["content"] if status == 200 else reply["code"]

        assert read(WRITE) == read(WRITE, tenant="acme inc") == "acme inc"
        assert read(WRITE, tenant="other") == read(WRITE, tenant="typo") == "wrong_tenant"
        assert server.call("/v1/feed", tenant="other")[0] == 403
        assert [read(READ, tenant=name) for name in ("other", "typo")] == ["other", "no_tenant"]
        assert read(READ) == "invalid_request"
    bound = {"TURNLOG_TOKENS": tokens}
    assert "not served" in run("serve --tenant other --port 0", 1, env=bound)

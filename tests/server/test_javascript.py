import os
import shutil
import subprocess

import pytest

from support import ROOT, require
from support.serving import WRITE

PACKAGE = ROOT / "src/turnlog-js"


@pytest.fixture(autouse=True)
def node():
    installed = shutil.which("node") and (PACKAGE / "node_modules").is_dir()
    require(installed, "needs Node, and `npm install` in src/turnlog-js")


def succeeds(*command, **environment):
    result = subprocess.run(
        command, cwd=PACKAGE, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_javascript_runner_keeps_its_conversation_in_turnlog(server, store):
    destroyed = store.session("destroyed summary").sync
    destroyed.add_items([{"type": "compaction", "id": "cmp_1", "encrypted_content": "c2VjcmV0"}])
    destroyed.redact_item(0)
    succeeds("node", "--test", "test/session.test.js", TURNLOG_URL=server.url, TURNLOG_TOKEN=WRITE)
    session = store.session("tickets/../981 ?&#é").sync
    events = session.events()
    assert [event.kind for event in events].count("compact") == 1
    assert {event.actor for event in events} == {"app/customer-7"}
    assert session.transcript()[2].item["type"] == "function_call_result"
    assert store.verify()


def test_its_types_fit_the_sdks():
    options = "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext"
    succeeds("node_modules/.bin/tsc", *options, "test/types.ts")

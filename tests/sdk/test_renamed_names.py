"""A release of the SDK that renames a private name stops only the features that rely on it."""

import json
import os
import sys
from subprocess import PIPE, Popen

import pytest

from support import ROOT, rounds
from support.sdk_features import USES
from support.sdk_names import FEATURES
from support.sdk_renaming import CHANGES, RELYING
from turnlog.adapters.openai.features import REQUIRED

# One for each way of renaming, which between them concern each feature and a mere hint.
SLICE = [
    "_session_compaction_model_exchange",
    "'response_id' in resume_pending_session_write",
    "_HistoryWindow.reader",
    "agent in get_model",
    "_agent_ref",
]


@pytest.fixture(scope="module")
def outcomes_after():
    paths = [ROOT / "src", ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-m", "support.sdk_renaming"]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=environment) as server:

        def ask(label):
            print(label, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


@pytest.mark.parametrize("label", rounds(SLICE, list(CHANGES)))
def test_plain_use_goes_on_and_just_the_features_that_need_the_name_are_refused(
    label, outcomes_after
):
    outcomes = outcomes_after(label)
    assert outcomes["changed"], outcomes
    for use, title in USES.items():
        if title in RELYING[label]:
            assert (
                f"{FEATURES[title].title} needs openai-agents {REQUIRED}" in outcomes[use.__name__]
            )
        else:
            assert outcomes[use.__name__] == "works"

"""The command and the page reach the outcomes that the Python verifier is held to."""

import json

import pytest

from support import bundle_vectors
from support.javascript_verifier import command, opened_page

CODES = {0: "ok", 3: "tampered", 1: "malformed"}
HEADINGS = {
    "Verified": ("ok", True),
    "Genuine, but it may be incomplete": ("ok", False),
    "Not verified": ("tampered", False),
    "Could not be checked": ("malformed", False),
}

# Typing and clicking for each vector would take minutes.
SUBMIT = """async (fields) => {
    const form = document.forms[0], verdict = document.getElementById("verdict");
    for (const [name, value] of Object.entries(fields)) form.elements[name].value = value;
    form.requestSubmit();
    await new Promise((done) => new MutationObserver(done).observe(verdict, { childList: true }));
    return [verdict.querySelector("h2"), verdict, document.getElementById("story")]
        .map((part) => part.textContent);
}"""


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    return [each | {"file": folder / each["file"]} for each in bundle_vectors.write(folder)]


def expected(vectors):
    return {each["name"]: (each["outcome"], each["complete"]) for each in vectors}


def test_the_command_agrees_with_every_vector(vectors, tmp_path):
    def outcome(vector):
        options = [f"--witness={key}" for key in vector.get("witnesses", ())]
        if "quorum" in vector:
            options.append(f"--quorum={vector['quorum']}")
        if "checkpoint" in vector:
            (tmp_path / "kept").write_bytes(vector["checkpoint"].encode())
            options.append(f"--checkpoint={tmp_path / 'kept'}")
        result = command(vector["file"], vector["verifier_key"], "--json", *options)
        assert result.stderr.startswith("Error: ") == (result.returncode == 1), vector["name"]
        return CODES[result.returncode], json.loads(result.stdout or "{}").get("complete", False)

    assert {each["name"]: outcome(each) for each in vectors} == expected(vectors)


def test_the_page_agrees_with_every_vector(vectors):
    def outcome(vector):
        page.set_input_files("[name=evidence]", vector["file"])
        fields = {name: vector.get(name, "") for name in ("checkpoint", "quorum")}
        fields |= {
            "key": vector["verifier_key"],
            "witnesses": "\n".join(vector.get("witnesses", ())),
        }
        heading, verdict, story = page.evaluate(SUBMIT, fields)
        assert ("What the model saw" in story) == (vector["outcome"] == "ok"), vector["name"]
        assert ("whole history" in verdict) == (heading == "Verified"), vector["name"]
        return HEADINGS[heading]

    with opened_page() as page:
        assert {each["name"]: outcome(each) for each in vectors} == expected(vectors)

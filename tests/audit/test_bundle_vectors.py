"""Python's verifier against the vectors that the JavaScript one is held to."""

from support import bundle_vectors
from turnlog import FormatError, verify_bundle


def outcome(folder, vector):
    options = {
        name: vector[name] for name in ("checkpoint", "witnesses", "quorum") if name in vector
    }
    try:
        report = verify_bundle(folder / vector["file"], vector["verifier_key"], **options)
    except FormatError:
        return "malformed", False
    return "ok" if report else "tampered", report.complete


def test_each_vector_has_its_outcome(tmp_path):
    vectors = bundle_vectors.write(tmp_path)
    found = {each["name"]: outcome(tmp_path, each) for each in vectors}
    assert found == {each["name"]: (each["outcome"], each["complete"]) for each in vectors}
    assert len(found) == len(vectors) > 100

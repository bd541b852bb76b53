import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from turnlog import Store, WrongKeyError
from turnlog.cli.main import main


@pytest.fixture(
    autouse=True, params=[b"", b" \r\n", b"\xef\xbb\xbf"], ids=["nothing", "blank", "BOM"]
)
def files(request, sqlite_place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = sqlite_place.open()
    Path("key").write_text(sqlite_place.key)
    Path("public").write_text(store.verifier_key)
    Path("checkpoint").write_text(store.seal(), "utf-8")
    Path("void").write_bytes(request.param)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("verify --verifier-key void --bundle key", 2),
        ("verify --checkpoint checkpoint --verifier-key void", 2),
        ("verify --checkpoint checkpoint --verifier-key ''", 2),
        ("verify --checkpoint void --verifier-key public", 2),
        ("verify --bundle void --verifier-key public", 1),
        ("seal --checkpoint void --key-file key", 2),
        ("verify --key-file void", 4),
        ("rotate-key --key-file void --key-file key", 4),
    ],
)
def test_the_command_calls_an_empty_file_empty(sqlite_place, line, code):
    result = CliRunner().invoke(main, [*shlex.split(line), "--db", sqlite_place.url])
    assert (result.exit_code, "is empty" in result.output) == (code, True), result.output


def test_an_empty_file_named_by_the_environment_is_called_empty(sqlite_place, monkeypatch):
    monkeypatch.setenv("TURNLOG_KEY_FILE", "void")
    with pytest.raises(WrongKeyError, match="'void' is empty"):
        Store(sqlite_place.url)

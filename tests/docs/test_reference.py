import inspect
import re
from types import FunctionType

import api_reference
import turnlog
from api_reference import PUBLIC, find
from support import ROOT
from turnlog.runtime.forking import ForkAware

MIRRORS = {turnlog.AsyncStore: turnlog.Store, turnlog.SyncSession: turnlog.Session}
INTERFACES = {
    turnlog.AwsKmsKey: turnlog.KeyProvider,
    turnlog.VaultKey: turnlog.KeyProvider,
    turnlog.Tenants: ForkAware,
}
# Only Turnlog itself calls these.
INTERNAL = {"AwsKmsKey.as_in_a_new_process", "AwsKmsKey.that_wrapped"}


def own_members(cls):
    """Its public methods and properties, without those of a class that it mirrors or implements."""
    others = [each for each in cls.__mro__ if not each.__module__.startswith("turnlog")]
    others.append((MIRRORS | INTERFACES).get(cls, object))
    return [
        name
        for name, member in inspect.getmembers_static(cls)
        if not name.startswith("_")
        and isinstance(member, FunctionType | property | classmethod | staticmethod)
        and not any(hasattr(other, name) for other in others)
    ]


def public_names():
    classes = {name: each for name, each in PUBLIC.items() if inspect.isclass(each)}
    members = {f"{name}.{member}" for name, cls in classes.items() for member in own_members(cls)}
    return (set(PUBLIC) | members) - INTERNAL


def reference():
    return (ROOT / "docs/api.md").read_text()


def test_the_api_reference_is_fresh():
    assert reference() == api_reference.page(), "Run `make docs`."


def test_every_public_name_has_a_docstring():
    assert sorted(name for name in public_names() if not find(name).__doc__) == []


def test_every_public_name_has_one_heading():
    headings = re.findall(r"^### (.+)", reference(), re.MULTILINE)
    assert public_names() - set(headings) == set(), "Add them to scripts/api_reference.py."
    assert len(headings) == len(set(headings))


def test_signatures_show_no_addresses_private_names_or_module_paths():
    blocks = re.findall(r"^```py\n(.*?)^```", reference(), re.DOTALL | re.MULTILINE)
    assert [each for each in blocks if re.search(r"<|\b_\w|[=:>\[] ?\w+\.\w", each)] == []

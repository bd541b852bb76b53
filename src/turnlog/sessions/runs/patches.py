"""The difference between two JSON values, so that a state is stored as what has changed in it.

A patch for an object has the keys that changed. Anything else that is not a marker replaces the
value. A marker is an object with the one key `$turnlog`, and is never looked into.
"""

from typing import Any

MARKER = "$turnlog"

_GONE = {MARKER: ["gone"]}


def patch_for(old: Any, new: Any) -> Any:
    """Returns the patch that turns `old` into `new`."""
    if _is_an_object(old) and _is_an_object(new):
        changed = {k: v for k, v in new.items() if k not in old or old[k] != v}
        gone = {key: _GONE for key in old if key not in new}
        return {key: patch_for(old.get(key), each) for key, each in changed.items()} | gone
    if isinstance(old, list) and isinstance(new, list):
        before, after = ({str(n): each for n, each in enumerate(x)} for x in (old[: len(new)], new))
        return {MARKER: ["list", len(new), patch_for(before, after)]}
    return new


def patched(old: Any, patch: Any) -> Any:
    """Returns `old` with the patch applied."""
    if _is_an_object(old) and _is_an_object(patch):
        changed = {key: patched(old.get(key), each) for key, each in patch.items()}
        return {key: each for key, each in (old | changed).items() if each != _GONE}
    if isinstance(patch, dict) and patch.get(MARKER, [None])[0] == "list":
        _, count, changes = patch[MARKER]
        members = patched({str(n): each for n, each in enumerate(old)}, changes)
        return [members[str(n)] for n in range(count)]
    return patch


def _is_an_object(value: Any) -> bool:
    return isinstance(value, dict) and MARKER not in value

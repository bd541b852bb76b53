"""Imports, before a fork, the modules that the public calls import at their first use.

If another thread were in the middle of one, the child would wait for its lock for ever.
"""

from importlib import import_module

# With what they import in turn, these are all of them.
_MODULES = {
    "compliance": "destroy erase holds in_quarantine restore rotate",
    "copies": "copying successor",
    "exports": "access_request choosing evals evidence exporting",
    "imports": "importing subjects",
    "proof": "bundle_check quarantine rebuild verify_log",
    "queries": "annotations feed listing pending runs search usage",
}


def preload() -> None:
    for package, names in _MODULES.items():
        for name in names.split():
            import_module(f"turnlog.{package}.{name}")

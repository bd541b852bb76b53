"""Prints docs/api.md, from the docstrings of the public names."""

import inspect
import json
import re
from datetime import UTC
from importlib import import_module

MODULES = [
    import_module(f"turnlog{each}")
    for each in ("", ".langgraph", ".chatkit", ".pydantic_ai", ".adk")
]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
ERRORS = [n for n, e in PUBLIC.items() if inspect.isclass(e) and issubclass(e, Exception)]
RESULTS = [n for n, e in PUBLIC.items() if e.__module__ == "turnlog.results"]

SECTIONS = {
    "Open a store": "Store Store.close Store.aio AsyncStore generate_key",
    "Open a session": """
        Store.session Store.sessions Session Session.session_id Session.session_settings
        Session.sync SyncSession Session.close""",
    "Read a conversation": """
        Session.get_items Session.entries Session.transcript Session.count Session.version
        Session.info Session.events Session.diff Session.branches""",
    "Change a conversation": """
        Session.add_items Session.pop_item Session.clear_session Session.edit Session.set_items
        Session.replace_suffix Session.revert Session.rewind Session.fork Session.describe""",
    "Compact a conversation": "Session.compact Session.run_compaction Compactor OpenAICompactor",
    "Connect a framework": """
        TurnlogSaver TurnlogSaver.delete_thread TurnlogSaver.import_from TurnlogSaver.aimport_from
        TurnlogSaver.copy_thread TurnlogSaver.delete_for_runs
        TurnlogStore TurnlogStore.runs TurnlogConversationStore TurnlogConversationStore.recording
        TurnlogSessionService TurnlogSessionService.session_id TurnlogRunner""",
    "Record runs": """
        Runner Runner.run Runner.run_sync Runner.run_streamed Runner.resume
        http_client async_http_client Session.record Recording Recording.id Recording.http_client
        Recording.async_http_client Recording.call RecordedCall RecordedCall.answer Recording.tool
        RecordedTool""",
    "See runs, cost and feedback": """
        Session.runs Session.model_calls ModelCall ModelCall.replay Session.pending Store.pending
        Store.runs Store.usage Session.annotate Session.annotations Store.annotations
        Store.export_evals""",
    "Find out who did what": """
        Store.search Store.audit Store.events Store.admin_events Store.erasures Store.feed""",
    "Keep data out": """
        Store.set_policy Store.policy mask_cards mask_ibans mask_emails mask_api_keys""",
    "Redact and erase": """
        Session.redact Session.redact_item Store.redact Store.erase Store.erase_subject
        Store.expire Store.reopen Store.scrub""",
    "Hold and retain": """
        Store.hold Store.release Store.hold_subject Store.release_subject Store.holds
        Store.set_retention Store.retention Store.retention_allows""",
    "Prove": """
        Store.seal Store.witness Store.verify Store.verifier_key verify_log Store.export_evidence
        verify_bundle""",
    "Move data in and out": """
        Store.import_from Store.export_items Store.export_events Store.export_subject
        Store.copy_to""",
    "Look after a store": "Store.status Store.upkeep Store.format Store.upgrade schema_sql",
    "Manage keys and tenants": """
        Store.rotate_key KeyProvider KeyProvider.wrap KeyProvider.unwrap AwsKmsKey VaultKey
        Tenants Tenants.create Tenants.list Tenants.destroy Tenants.close verify_statement""",
    "Recover from damage": """
        Store.rebuild Store.quarantine Store.erase_quarantined Store.record_restore""",
    "Results": " ".join(sorted([*RESULTS, "Restored.checkpoint"])),
    "Errors": " ".join(sorted(ERRORS, key=lambda name: name != "TurnlogError")),
}

# Users get these from other calls, so their constructors are not shown.
_NOT_CONSTRUCTED = "AsyncStore Session SyncSession Recording RecordedCall RecordedTool"

_OPENING = """\
# API reference

<!-- Made by `make docs`, from the docstrings. -->

This page lists every public class, method, limit and error. The
[glossary](architecture.md#glossary) explains the terms. The public names are those that `turnlog`
itself exports. Its submodules are private, except for those of the
[frameworks](#connect-a-framework).

[`Store`](#store) and [`Session`](#session) explain the arguments that many of their methods share.
Results are frozen structs that may gain fields.
"""


def find(name: str) -> object:
    owner, _, member = name.partition(".")
    return getattr(PUBLIC[owner], member) if member else PUBLIC[owner]


def _type(annotation: object) -> str:
    """Returns a type as it is written in code, without the names of modules."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"(\w+\.)+", "", text).replace("'", '"')


def _default(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, int) and value > 9999:
        return f"{value:_}"
    return "..." if value is ... else "UTC" if value is UTC else repr(value)


def _call(name: str, function: object, *, returns: bool = True) -> str:
    """Returns a signature with its defaults and its result's type, wrapped at 100 columns."""
    signature, words = inspect.signature(function), []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f"={_default(each.default)}"
        if each.name != "self":
            words.append(f"{stars}{each.name}{default}")
    start = f"{'async ' if inspect.iscoroutinefunction(function) else ''}{name}("
    end = f") -> {_type(signature.return_annotation)}" if returns else ")"
    if len(line := start + ", ".join(words) + end) <= 100:
        return line
    lines = [start, "   "]
    for word in words:
        if len(lines[-1]) + len(word) + 2 > 100:
            lines.append("   ")
        lines[-1] += f" {word},"
    return "\n".join([*lines, end])


def _declaration(name: str, thing: object) -> str:
    if isinstance(thing, property):
        return f"{name}: {_type(inspect.signature(thing.fget).return_annotation)}"
    if not inspect.isclass(thing):
        return _call(name, thing)
    is_data = name in (*RESULTS, *ERRORS, "ModelCall", "KeyProvider")
    if not is_data and "__init__" in vars(thing) and name not in _NOT_CONSTRUCTED.split():
        is_framework = name not in MODULES[0].__all__
        path = f"{thing.__module__}.{name}" if is_framework else name
        return _call(path, thing.__init__, returns=False)
    bases = [e.__name__ for e in thing.__bases__ if e.__name__ in PUBLIC or e in (str, KeyError)]
    # ModelCall has its fields from a private class.
    fields = inspect.get_annotations(thing.__base__ if name == "ModelCall" else thing)
    lines = [f"    {field}: {_type(kind)}" for field, kind in fields.items() if field[0] != "_"]
    head = f"class {name}({', '.join(bases)})" if bases else f"class {name}"
    return "\n".join([f"{head}:", *lines]) if lines else head


def _entry(name: str) -> str:
    thing = find(name)
    text = re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", inspect.cleandoc(thing.__doc__ or ""))
    # The manual's tests run each block that is marked `python`.
    return f"### {name}\n\n```py\n{_declaration(name, thing)}\n```\n\n{text}\n"


def page() -> str:
    anchors = {task: task.lower().replace(",", "").replace(" ", "-") for task in SECTIONS}
    parts = [_OPENING, "".join(f"- [{task}](#{anchor})\n" for task, anchor in anchors.items())]
    for task, names in SECTIONS.items():
        parts += [f"## {task}\n", *map(_entry, names.split())]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")

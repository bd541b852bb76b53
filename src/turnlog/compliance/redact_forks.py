"""Forwards to `redact.py`, until `api/session.py` imports from there."""

from turnlog.compliance.redact import redact, redact_item

__all__ = ["redact", "redact_item"]

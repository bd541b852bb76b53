"""Tables that are derived from the sealed events, so that questions need not read every log."""

from turnlog.indexes.audit import AuditIndex
from turnlog.indexes.registry import register

register(AuditIndex())

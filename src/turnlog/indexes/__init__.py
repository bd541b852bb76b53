"""Tables that are derived from the sealed events, so that questions need not read every log."""

from turnlog.indexes.audit import AuditIndex
from turnlog.indexes.registry import register
from turnlog.indexes.runs import RunIndex
from turnlog.indexes.search import SearchIndex

register(AuditIndex())
register(RunIndex())
register(SearchIndex())

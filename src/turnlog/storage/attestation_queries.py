"""The statements for cosignatures and timestamps."""

from sqlalchemy import func, select

from turnlog.storage.queries import first
from turnlog.storage.query import Query, constant, given
from turnlog.storage.schema import attestations

_size, _attester = attestations.c.size, attestations.c.attester

INSERT = Query(attestations.insert, " ON CONFLICT DO NOTHING")  # The earlier one is worth more.
COUNT = Query(lambda: select(func.count()).select_from(attestations))
AT_SIZE = Query(lambda: select(attestations).where(_size == given("size")).order_by(_attester))
SIZES = Query(lambda: select(_size).distinct().order_by(_size))
BETWEEN = Query(
    lambda: (
        select(attestations)
        .where(_size.between(given("first"), given("last")))
        .order_by(_size, _attester)
    )
)
LAST_SIZE_OF = Query(
    lambda: first(select(_size).where(_attester == given("of")).order_by(_size.desc()), constant(1))
)

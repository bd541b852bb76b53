"""`AsyncStore` is made from `Store`, and lives beside it."""

from turnlog.api.store import AsyncStore as AsyncStore

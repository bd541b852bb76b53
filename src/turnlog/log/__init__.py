"""Opening a store, and reading and writing its logs."""

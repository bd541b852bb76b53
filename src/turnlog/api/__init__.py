"""The public classes: Store and Session."""

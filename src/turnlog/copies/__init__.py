"""Moves a store to another database, backs it up, or writes it again under new keys."""

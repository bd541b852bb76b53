"""Writes items, events, evidence and a person's data to files."""

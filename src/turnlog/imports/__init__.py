"""Reads conversations from other stores and from files."""

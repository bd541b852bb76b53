"""Sealing, verifying and rebuilding, and checking evidence."""

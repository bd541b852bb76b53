"""The store's threads, how callers wait for them, and `os.fork`."""

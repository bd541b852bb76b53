"""Empty. tests/graphs/test_threads_as_sessions.py still imports this name; see `releases`."""

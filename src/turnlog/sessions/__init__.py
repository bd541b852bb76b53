"""What can be done with one session: change its list, read it, save states and record runs.

Adapters start at `handle.py`. Most other modules hold the jobs that it runs on a session's log.
"""

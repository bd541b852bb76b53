"""Records that a framework keeps beside the list, and finds again by ids of its own.

A record is an event that is filed under a key: a group, and a name within it. A `state` record
saves the framework's state, and a `result` record adds to the state with the same key. The newest
state of the group "" decides the session's list.
"""

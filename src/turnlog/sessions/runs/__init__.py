"""The records of runs: what a model saw, what the run did, and who has the session."""

"""A LangGraph checkpointer. A thread is a session, and its checkpoints are keyed records."""

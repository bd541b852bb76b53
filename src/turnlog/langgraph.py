"""A checkpointer for LangGraph. It needs the extra `langgraph`."""

from turnlog.adapters.langgraph.saver import TurnlogSaver

__all__ = ["TurnlogSaver"]

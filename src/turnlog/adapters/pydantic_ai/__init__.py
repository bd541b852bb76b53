"""pydantic-ai's conversations and runs."""

"""The sessions and runs of Google's Agent Development Kit."""

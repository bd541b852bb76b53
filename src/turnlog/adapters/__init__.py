"""What knows a framework. The core imports none of it."""

"""What a store does in the background."""

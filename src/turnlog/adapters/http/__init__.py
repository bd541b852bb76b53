"""Records model calls in the HTTP client, whichever framework makes them."""

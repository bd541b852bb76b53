"""ChatKit's threads and attachments."""

"""Questions about the whole store: its sessions, its audit trail, its text and its feed."""

"""Tables that are derived from the sealed events, so that questions need not read every log."""

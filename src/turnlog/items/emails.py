"""A mask for email addresses."""

import re


def mask_emails(text: str) -> str:
    """Replaces each email address with `[email]`."""
    return re.sub(r"(?<![\w.+-])[\w.+-]++@(?:[\w-]++\.)+[A-Za-z]{2,}", "[email]", text)

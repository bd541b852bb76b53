"""A mask for API keys and access tokens."""

import re


def mask_api_keys(text: str) -> str:
    """Replaces each API key with `[api_key]`."""
    return re.sub(r"\b(?:sk-[\w-]{20,}|ghp_\w{36}|AKIA[A-Z0-9]{16})", "[api_key]", text)

"""The things that have a version. Each changes without the others.

The cryptographic domain is in every hash, MAC and key derivation, so it stays for as long as old
checkpoints are to verify.
"""

from turnlog.errors import FormatError

STORE_FORMAT = 3  # the tables. A store in an older format is migrated before it is used.
LAYOUT = 3  # which fields new headers and heads have, and what evidence of an event has to prove
EVENT_FORMAT = 1  # what the fields of an event's header mean
DOMAIN = "turnlog/1/"


class NewerFormatError(FormatError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}, which this version of Turnlog does not read: it knows store formats up to "
            f"{STORE_FORMAT}. Upgrade Turnlog."
        )


def check_known(store_format: int) -> None:
    """Raises FormatError if a newer release has made or migrated the store."""
    if store_format > STORE_FORMAT:
        raise NewerFormatError(f"The store is in format {store_format}")

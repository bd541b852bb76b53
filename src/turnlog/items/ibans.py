"""A mask for international bank account numbers."""

import re


def mask_ibans(text: str) -> str:
    """Replaces each IBAN with `[iban]`."""

    def masked(found: re.Match[str]) -> str:
        plain = found[0].replace(" ", "")
        number = "".join(str(int(each, 36)) for each in plain[4:] + plain[:4])
        return "[iban]" if int(number) % 97 == 1 else found[0]

    return re.sub(r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}\b", masked, text)

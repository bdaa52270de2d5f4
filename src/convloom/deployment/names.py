"""Users' names in generated C and Verilog, where they must stay text."""

import re
import string
import unicodedata
from collections.abc import Iterable

_LONGEST_IDENTIFIER = 40
_LONGEST_COMMENT = 80
# Without * ? \ ` $ % and quotes, nothing ends a comment, joins lines or starts a directive.
_HARMLESS = frozenset(string.ascii_letters + string.digits + " _-+.,:;=/()[]<>")


def identifier(name: str, fallback: str = "layer") -> str:
    """Lower-case ASCII words and underscores. Add a prefix or suffix: it may be a keyword."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    word = "_".join(re.findall("[a-z0-9]+", plain))[-_LONGEST_IDENTIFIER:].strip("_")
    return word if word[:1].isalpha() else f"{fallback}_{word}".rstrip("_")


def unique_identifiers(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        word = base = identifier(name)
        number = 1
        while word in taken:
            number += 1
            word = f"{base}_{number}"
        taken[word] = None
    return list(taken)


def comment_text(name: str) -> str:
    """One short ASCII line. Put words before it: tools read a comment's first word as an order."""
    text = "".join(c if c in _HARMLESS else f"<{ord(c):x}>" for c in name[:_LONGEST_COMMENT])
    return text + "..." * (len(name) > _LONGEST_COMMENT)

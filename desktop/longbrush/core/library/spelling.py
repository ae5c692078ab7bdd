"""Folding text so that spellings compare."""

import unicodedata


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

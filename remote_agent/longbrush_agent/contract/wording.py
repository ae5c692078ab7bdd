"""Phrases that messages on the desktop and on a host share."""


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Return a count with its noun: "1 picture", "1,200 pictures"."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"

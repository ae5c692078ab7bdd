"""The tables of prompts."""

VERSION_1: tuple[str, ...] = ()

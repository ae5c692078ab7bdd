"""The prompts that the user has drawn with, as they were typed, and the phrases in them."""

import re
from datetime import datetime
from typing import NamedTuple

import msgspec

from longbrush.core.library.db.database import Database
from longbrush.core.library.spelling import folded
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.recipe import check_prompt

MAX_PHRASE_CHARS = 60
_MAX_WORDS = 50  # of a search
_BETWEEN_PHRASES = re.compile(
    r"__\S+?__|\$\{[^}]*}|[\d.-]+(?:\$\$|::)|:[\s\d.+-]*[)\]]|\b(?:BREAK|AND)\b"
    r"|(?<!\\)[()\[\]{}|]|[,\n，、]|\.\s"
)


class PastPrompt(NamedTuple):
    id: int
    prompt: str
    negative: str
    styles: tuple[str, ...]
    uses: int
    used_at: datetime


def phrases_in(*prompts: str) -> dict[str, str]:
    """Split prompts at commas and brackets; return the phrases by their folded form."""
    pieces = (p for text in prompts for p in _BETWEEN_PHRASES.split(parse_prompt(text).text))
    tidied = (" ".join(piece.split()) for piece in pieces)
    return {folded(each): each for each in tidied if 3 < len(each) <= MAX_PHRASE_CHARS}


class PromptHistory:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, prompt: str, negative: str, styles: tuple[str, ...] = ()) -> None:
        """Add a prompt, or move it to the top. Its phrases are counted only the first time."""
        if not (prompt + negative).strip():
            return
        typed = [prompt, negative, msgspec.json.encode(styles).decode()]
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        with self._db.transaction():
            sql = "DELETE FROM prompts WHERE (prompt, negative, styles) = (?, ?, ?) RETURNING uses"
            before = self._db.query(sql, typed)
            words = folded("\n".join((prompt, negative, *styles)))
            self._db.query(
                "INSERT INTO prompts (prompt, negative, styles, folded, uses, used_at)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                [*typed, words, 1 + sum(row[0] for row in before), now],
            )
            if not before:
                self._count(phrases_in(prompt, negative), 1)

    def search(self, query: str = "", limit: int = 200) -> list[PastPrompt]:
        """Return the prompts that hold every word, in any order and letter case, newest first."""
        check_prompt(query, "search")
        words = folded(query).split()[:_MAX_WORDS]
        rows = self._db.query(
            "SELECT id, prompt, negative, styles, uses, used_at FROM prompts"
            f" WHERE {' AND '.join(['instr(folded, ?)'] * len(words)) or 1}"
            " ORDER BY id DESC LIMIT ?",
            [*words, limit],
        )
        read_styles = msgspec.json.Decoder(tuple[str, ...]).decode
        return [
            PastPrompt(
                number, prompt, negative, read_styles(styles), uses, datetime.fromisoformat(at)
            )
            for number, prompt, negative, styles, uses, at in rows
        ]

    def forget(self, prompt_id: int) -> None:
        with self._db.transaction():
            sql = "DELETE FROM prompts WHERE id = ? RETURNING prompt, negative"
            if not (gone := self._db.query(sql, [str(prompt_id)])):
                message = f"No prompt in the history has the number {prompt_id}."
                raise LongbrushError("bad_value", message, "`longbrush history` shows them.")
            self._count(phrases_in(*gone[0]), -1)
            self._db.query("DELETE FROM phrases WHERE uses < 1")

    def phrases(self, limit: int = 5000) -> list[str]:
        """List the phrases, most used first."""
        sql = "SELECT text FROM phrases ORDER BY uses DESC, rowid DESC LIMIT ?"
        return [row[0] for row in self._db.query(sql, [limit])]

    def _count(self, phrases: dict[str, str], change: int) -> None:
        for key, text in phrases.items():
            self._db.query(
                "INSERT INTO phrases VALUES (?, ?, ?)"
                " ON CONFLICT (key) DO UPDATE SET uses = uses + excluded.uses",
                [key, text, change],
            )

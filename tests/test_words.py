"""The window, the messages and the manual use creators' words, and not the code's own."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
PRIVATE = r"hosts?|lanes?|ceilings?|proofs?|controllers?|img2img|image-to-image"
# Commands, flags, placeholders, links, file names and SSH's own terms.
NOT_PROSE = re.compile(
    r"```.*?```|`[^`]*`|\]\([^)]*\)|\{\w+\}|longbrush hosts|--[\w-]+|\w+[/.]\w[\w/.-]*"
    r"|host\s+(key|name)|jump\s+hosts?",
    re.IGNORECASE | re.DOTALL,
)
SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|CREATE|ALTER|WHERE|AND \w+ =)")
# Programs match these, or only they read them.
ALLOWED = {
    ("desktop/longbrush/core/bulk/keys.py", " lanes"),
    ("desktop/longbrush/core/doctor.py", "Host"),
    ("desktop/longbrush/core/doctor.py", "Host "),
    ("desktop/longbrush/core/doctor.py", "NVIDIA card"),
    ("desktop/longbrush/core/hosts/route.py", "Host *"),
    ("desktop/longbrush/core/hosts/route.py", "Host !*"),
}
FOR_PROGRAMS = ("_compat.py", "longbrush_agent/__main__.py", "skypilot/task.py")
FOR_ENGINEERS = ("architecture.md", "contributing.md")


def private_words(text: str, *, cards_are_tiles: bool = False) -> list[str]:
    words = PRIVATE if cards_are_tiles else f"{PRIVATE}|cards?"
    return re.findall(rf"\b(?:{words})\b", NOT_PROSE.sub(" ", text), re.IGNORECASE)


def prose_strings(path: Path) -> Iterator[str]:
    """Yield sentences and labels. Of docstrings, only a command's, which is its help."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    unseen = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and isinstance(node.body[0], ast.Expr):
            if any(".command(" in ast.unparse(it) for it in node.decorator_list):
                unseen.discard(node.body[0].value)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "exception":
            unseen.update(node.args)  # for the log
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in unseen:
            is_prose = " " in node.value or node.value.istitle()
            if is_prose and not SQL.search(node.value):
                yield node.value


def test_the_search_finds_prose_and_spares_commands():
    text = "The host's lanes need a card, image-to-image. Its host key: `hosts add`, or --host."
    assert private_words(text) == ["host", "lanes", "card", "image-to-image"]


def test_no_message_has_a_private_word():
    sources = {
        path.relative_to(ROOT).as_posix(): path
        for folder in ("desktop", "remote_agent", "packaging", "resources/host")
        for path in (ROOT / folder).rglob("*.py")
    }
    found = {
        (name, text)
        for name, path in sources.items()
        if not name.endswith(FOR_PROGRAMS)
        for text in prose_strings(path)
        if private_words(text, cards_are_tiles="model" in name or "download" in name)
    }
    assert found == ALLOWED


def test_the_manual_says_host_only_to_explain_the_commands():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    found = {
        page.name: words
        for page in pages
        if page.name not in FOR_ENGINEERS
        and (words := private_words(page.read_text("utf-8"), cards_are_tiles=True))
    }
    assert found == {"commands.md": ["host", "host"], "glossary.md": ["img2img"]}

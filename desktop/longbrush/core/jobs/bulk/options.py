"""A line of a job file in the form of A1111's script: --prompt a fox --steps 20.

Values are text, and not a shell's words: quotes count only where they enclose a whole value.
"""

import re

_NAME = r"--([^\W\d][\w-]*)(?:=|\s+|\Z)"
_NEXT = re.compile(rf"(?<!\S){_NAME}")
_QUOTED = re.compile(
    r"""(?:"((?:\\.|[^"\\])*+)"|'((?:[^']|(?<=\w)'(?=\w))*+)'|[“„]([^“”]*+)[”“])"""
    rf"(?=\s*\Z|\s+{_NAME})"
)


def first_option(line: str) -> re.Match[str] | None:
    return _NEXT.search(line) if "--" in line else None


def read_options(line: str) -> dict[str, str | bool]:
    """Text before the first option is the prompt. Raises ValueError, with a sentence."""
    option = first_option(line)
    before = line[: option.start()].strip() if option else line
    values: dict[str, str | bool] = {"prompt": before} if before else {}
    while option:
        name, start = option[1], option.end()
        quoted = _QUOTED.match(line, start)
        option = _NEXT.search(line, quoted.end() if quoted else start)
        if name in values:
            raise ValueError(f"It gives {name[:60]} twice.")
        if quoted:
            values[name] = quoted[2] or quoted[3] or re.sub(r'\\(["\\])', r"\1", quoted[1] or "")
            continue
        text = line[start : option.start() if option else None].strip()
        if text.startswith('"') and text.count('"') % 2:
            raise ValueError("Its quotes do not pair up.")
        values[name] = text or ("" if "prompt" in name else True)  # a switch needs no value
    return values

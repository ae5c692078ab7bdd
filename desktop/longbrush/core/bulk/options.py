"""A line of a job file in the form of A1111's script: --prompt a fox --steps 20.

Values are text, and not a shell's words: quotes count only where they enclose a whole value.
"""

import re
import shlex

from longbrush.core.bulk.txt2img import is_setting

_NAME = r"--([^\W\d][\w-]*)(?:=|\s+|\Z)"
_NEXT = re.compile(rf"(?<!\S){_NAME}")
_END = rf"(?=\s*\Z|\s+{_NAME})"
_AS_FOR_A_SHELL = re.compile(rf"""(?:"(?:\\.|[^"\\])*+"|'[^']*+'|\\'|\s++(?=["']))++{_END}""")
_QUOTED = re.compile(rf"(?:'((?:[^']|(?<=\w)'(?=\w))*+)'|[“„]([^“”]*+)[”“]){_END}")


def has_options(line: str) -> bool:
    """Whether a line starts with an option, or has one that is a known setting."""
    options = _NEXT.finditer(line) if "--" in line else ()
    return any(each.start() == 0 or is_setting(each[1]) for each in options)


def read_options(line: str) -> dict[str, str | bool]:
    """Parse a line's options; text before the first is the prompt. Raise ValueError if invalid."""
    option = _NEXT.search(line)
    before = line[: option.start()].strip() if option else line
    values: dict[str, str | bool] = {"prompt": before} if before else {}
    while option:
        name, start = option[1], option.end()
        for_shell = _AS_FOR_A_SHELL.match(line, start)
        quoted = for_shell or _QUOTED.match(line, start)
        option = _NEXT.search(line, quoted.end() if quoted else start)
        if name in values:
            raise ValueError(f"It gives {name[:60]} twice.")
        if quoted:
            values[name] = " ".join(shlex.split(quoted[0])) if for_shell else quoted[0][1:-1]
            continue
        text = line[start : option.start() if option else None].strip()
        if text.startswith('"') and text.count('"') % 2:
            raise ValueError("Its quotes do not pair up.")
        values[name] = text or ("" if "prompt" in name else True)  # a switch needs no value
    return values

"""Draws text in any script. Pillow has no font fallback, so each character's font is chosen."""

import functools
import itertools

from PIL import ImageDraw, ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
# Fonts of Windows, macOS and Linux. Pillow finds a font by its file name.
_FILES = (
    *("segoeui.ttf", "Helvetica.ttc", "DejaVuSans.ttf", "NotoSans-Regular.ttf"),
    *("msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf", "seguiemj.ttf"),
    *("Arial Unicode.ttf", "NotoSansCJK-Regular.ttc", "DroidSansFallbackFull.ttf"),
)
_IN_NO_FONT = "\uffff"


class TextRenderer:
    def __init__(self, size_px: int) -> None:
        self.size_px, self.line_px = size_px, round(size_px * 1.3)
        self._built_in = ImageFont.load_default(size_px)
        self._load = functools.cache(self._font_in)
        self._font_for = functools.cache(self._first_that_has)

    def width(self, text: str) -> float:
        return sum(font.getlength(words) for font, words in self._runs(text))

    def wrapped(self, text: str, width_px: int, most_lines: int) -> list[str]:
        """Wrap text at spaces where possible, ending in an ellipsis if it does not fit."""
        lines: list[str] = []
        left = " ".join(text.split())
        while left and len(lines) < most_lines:
            reach = itertools.accumulate(map(self.width, left))
            end = max(1, sum(1 for _ in itertools.takewhile(lambda x: x <= width_px, reach)))
            if end < len(left) and (space := left.rfind(" ", 0, end + 1)) > 0:
                end = space
            lines.append(left[:end])
            left = left[end:].lstrip()
        return [*lines[:-1], f"{lines[-1][:-1]}…"] if left else lines

    def draw(
        self, pen: ImageDraw.ImageDraw, lines: list[str], centre: tuple[float, float], colour: str
    ) -> None:
        for number, line in enumerate(lines):
            x = centre[0] - self.width(line) / 2
            y = centre[1] + (number - len(lines) / 2) * self.line_px + self.size_px
            for font, words in self._runs(line):
                pen.text((x, y), words, colour, font, anchor="ls")
                x += font.getlength(words)

    def _runs(self, text: str) -> list[tuple[Font, str]]:
        return [(font, "".join(run)) for font, run in itertools.groupby(text, self._font_for)]

    def _font_in(self, file: str) -> Font | None:
        try:
            return ImageFont.truetype(file, self.size_px)
        except OSError:
            return None

    def _first_that_has(self, char: str) -> Font:
        fonts = (font for file in _FILES if (font := self._load(file)))
        having = (f for f in fonts if bytes(f.getmask(char)) != bytes(f.getmask(_IN_NO_FONT)))
        return next(having, None) or self._built_in

"""The buttons that show and change a picture's stars and flag."""

from PySide6.QtWidgets import QToolButton

from longbrush.core.library.gallery.catalogue import GalleryEntry
from longbrush.core.library.gallery.query import MAX_RATING
from longbrush.core.library.pictures.index import Flag
from longbrush.ui import theme
from longbrush.ui.gallery.actions import FLAGS, GalleryActions
from longbrush.ui.widgets import icon_button


class MarkButtons:
    """Pressing the button of a mark that the picture has takes the mark off."""

    def __init__(self, actions: GalleryActions) -> None:
        self._actions = actions
        self._entry: GalleryEntry | None = None
        self.stars = [self._star(count) for count in range(1, MAX_RATING + 1)]
        self.flags = {flag: self._flag(flag) for flag in (Flag.PICK, Flag.REJECT)}

    def show_entry(self, entry: GalleryEntry) -> None:
        self._entry = entry
        for count, star in enumerate(self.stars, 1):
            star.setIcon(theme.icon("starred" if count <= entry.rating else "star"))
        for flag, each in self.flags.items():
            each.setIcon(theme.icon(flag.name.lower() + ("ed" if flag == entry.flag else "")))

    def _star(self, count: int) -> QToolButton:
        def rate() -> None:
            self._actions.rate(0 if self._entry and self._entry.rating == count else count)

        return icon_button("star", f"{count} of {MAX_RATING} stars ({count})", rate)

    def _flag(self, flag: Flag) -> QToolButton:
        def toggle() -> None:
            self._actions.flag(Flag.NONE if self._entry and self._entry.flag == flag else flag)

        return icon_button(flag.name.lower(), "{} ({})".format(*FLAGS[flag]), toggle)

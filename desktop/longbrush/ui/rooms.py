"""The window's rooms, and the tabs that lead to them."""

from collections.abc import Callable

from PySide6.QtCore import QByteArray
from PySide6.QtWidgets import QPushButton, QSplitter, QStackedWidget, QWidget

from longbrush.state.signals import CREATE, GALLERY, LIBRARY, TRAIN
from longbrush.state.workspace import Workspace
from longbrush.ui.layouts import column, frame, row
from longbrush.ui.notices import NoticeStack
from longbrush.ui.shortcuts import add_shortcut
from longbrush.ui.widgets import button

# Notices stay clear of what is at a room's top, and at its foot: bars, a banner or a caption.
_TOP_PX, _FOOT_PX = 96, {GALLERY: 64, LIBRARY: 132, TRAIN: 160}


def _gallery(workspace: Workspace) -> QWidget:
    from longbrush.ui.gallery.room import GalleryRoom

    return GalleryRoom(workspace)


def _library(workspace: Workspace) -> QWidget:
    from longbrush.ui.models.room import LibraryRoom

    return LibraryRoom(workspace)


def _train(workspace: Workspace) -> QWidget:
    from longbrush.ui.train.room import TrainRoom

    return TrainRoom(workspace)


_BUILDERS: dict[str, Callable[[Workspace], QWidget]] = {
    GALLERY: _gallery,
    LIBRARY: _library,
    TRAIN: _train,
}


class RoomStack(QStackedWidget):
    """The stack of rooms. Each is built when first entered, to shorten start-up."""

    def __init__(self, workspace: Workspace, create: QWidget, notices: NoticeStack) -> None:
        super().__init__()
        self._workspace = workspace
        self.current = CREATE
        self._rooms = {CREATE: create}
        self._notices = {CREATE: notices}
        self._pages = {CREATE: self.addWidget(create)}
        self.tabs = {name: self._tab(name, n) for n, name in enumerate((CREATE, *_BUILDERS), 1)}
        self.tab_row = frame(row(*self.tabs.values(), gap=1))
        self.tabs[CREATE].setChecked(True)
        self._splitters: dict[str, QSplitter] = {}
        self._restore_splitters(CREATE)
        workspace.signals.show_tab.connect(self.enter)
        workspace.opened.connect(self._enable_tabs)
        workspace.warned.connect(lambda text: self.notices.warn(text))
        workspace.signals.offer.connect(lambda text, actions: self.notices.offer(text, actions))
        workspace.signals.withdraw.connect(self._withdraw)
        workspace.failed.connect(lambda error: self.notices.fail(error))
        go = "Go to the notices, where Esc dismisses one"
        add_shortcut(self, go, lambda: self.notices.take_focus(), "F6", anywhere=True)

    @property
    def notices(self) -> NoticeStack:
        """The current room's notices."""
        return self._notices[self.current]

    def enter(self, name: str) -> QWidget:
        if name not in self._rooms:
            self._rooms[name], self._notices[name] = _BUILDERS[name](self._workspace), NoticeStack()
            page = frame(column(self._rooms[name]))
            self._notices[name].float_over(page, _TOP_PX, _FOOT_PX[name])
            self._pages[name] = self.addWidget(page)
            self._restore_splitters(name)
        self.current = name
        self.tabs[name].setChecked(True)
        self.setCurrentIndex(self._pages[name])
        return self._rooms[name]

    def splitter_states(self) -> dict[str, bytes]:
        return {name: bytes(it.saveState().data()) for name, it in self._splitters.items()}

    def _withdraw(self, text: str) -> None:
        for notices in self._notices.values():
            notices.dismiss(text)

    def _restore_splitters(self, name: str) -> None:
        room, layout = self._rooms[name], self._workspace.preferences.layout
        own = [room] if isinstance(room, QSplitter) else []
        for number, each in enumerate([*own, *room.findChildren(QSplitter)]):
            self._splitters[key := f"{name} {number}"] = each
            each.restoreState(QByteArray(layout.get(key, b"")))

    def _tab(self, name: str, number: int) -> QPushButton:
        tab = button(name, lambda: self.enter(name), "room")
        tab.setCheckable(True)
        tab.setAutoExclusive(True)
        tab.setEnabled(name == CREATE)
        tab.setToolTip(f"Ctrl+{number}")
        return tab

    def _enable_tabs(self) -> None:
        for tab in self.tabs.values():
            tab.setEnabled(True)
        if self.current == CREATE and (last := self._workspace.preferences.room) in _BUILDERS:
            self.enter(last)

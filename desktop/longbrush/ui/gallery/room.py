"""The gallery room."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QPoint, Qt, QTimer
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QHideEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from longbrush.state.gallery.browser import Search
from longbrush.state.gallery.room import GalleryState
from longbrush.state.gallery.stage import Mode
from longbrush.state.wishes import GALLERY
from longbrush.state.workspace import Workspace
from longbrush.ui.asking import ask_folder
from longbrush.ui.gallery.actions import Actions
from longbrush.ui.gallery.bars import MODE_KEYS, SearchBar, StatusBar
from longbrush.ui.gallery.empty import EmptyPage
from longbrush.ui.gallery.grid import Grid
from longbrush.ui.gallery.inspector import Inspector
from longbrush.ui.gallery.lightbox import Lightbox
from longbrush.ui.gallery.shelves import Shelves
from longbrush.ui.gallery.viewer import ZOOM_STEP
from longbrush.ui.keys import keyed
from longbrush.ui.widgets import column, frame, named, row, splitter, styled

RESCAN_DELAY_MS = 3000  # the first thumbnails have the disk to themselves
Key = Qt.Key


class GalleryRoom(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.state = state = GalleryState(workspace)
        self._browser, self._stage = state.browser, state.stage
        self._browser.watch(True)  # the search runs while the widgets are built
        self.acts = Actions(state, self)
        self.shelves, self.inspector = Shelves(state, self.acts), Inspector(state, self.acts)
        self.search_bar, self.status = SearchBar(state), StatusBar(state, self.acts.sweeps)
        self.grid, self.lightbox = Grid(state.browser, self.status.tile.value()), Lightbox(state)
        self.empty = EmptyPage(state, self.import_folder)
        self._lay_out()
        self._wire()
        self._bind_keys()
        self.setAcceptDrops(True)
        workspace.wishes.search.connect(self.search)
        workspace.wishes.folder.connect(lambda it: self.import_folder() if it == GALLERY else None)
        self._rescan_timer = QTimer(self, singleShot=True, interval=RESCAN_DELAY_MS)
        self._rescan_timer.timeout.connect(state.chores.keep_up)

    def search(self, query: str) -> None:
        self._browser.find(Search(text=query, order=self._browser.search.order))
        self._stage.enter(Mode.GRID)

    def import_folder(self) -> None:
        ask_folder(self, "Import a folder of pictures", self.state.chores.import_folder)

    def showEvent(self, event: QShowEvent) -> None:
        self._browser.watch(True)
        if not event.spontaneous():
            self._focus()

    def event(self, event: QEvent) -> bool:
        # The user may be back from another tool, or from moving files.
        if event.type() in (QEvent.Type.Show, QEvent.Type.WindowActivate) and self.isVisible():
            self._rescan_timer.start()
        return super().event(event)

    def hideEvent(self, event: QHideEvent) -> None:
        self._browser.watch(False)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Handle the navigation keys that no focused control has consumed."""
        key, mode, count = Key(event.key()), self._stage.mode, len(self._browser.ids)
        down, page = (self.grid.cells.columns, self.grid.page()) if mode == Mode.GRID else (1, 10)
        steps = {
            **{Key.Key_Left: -1, Key.Key_Right: 1, Key.Key_Up: -down, Key.Key_Down: down},
            **{Key.Key_PageUp: -page, Key.Key_PageDown: page},
        }
        extend = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        if not self._pages.hasFocus() and not self.grid.hasFocus():
            if key in (Key.Key_Escape, Key.Key_Down):
                self._focus()
            elif key in (Key.Key_Left, Key.Key_Right) and not self._is_typing():
                self._focus()
                self._stage.step(steps[key])
        elif mode == Mode.COMPARE and key in (Key.Key_Up, Key.Key_Down):
            self._stage.turn(steps[key])
        elif key in steps:
            self._stage.step(steps[key], extend)
        elif key in (Key.Key_Home, Key.Key_End):
            self._browser.select(0 if key == Key.Key_Home else count, extend)
        elif key in (Key.Key_Return, Key.Key_Enter, Key.Key_Space):
            self._stage.enter(Mode.LOUPE if mode != Mode.LOUPE else Mode.GRID)
        elif key == Key.Key_Escape:
            self._go_back()
        else:
            event.ignore()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if event.source() is None and any(url.isLocalFile() for url in event.mimeData().urls()):
            event.setDropAction(Qt.DropAction.CopyAction)
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        """Import dropped folders, or restore a single dropped picture's recipe."""
        event.setDropAction(Qt.DropAction.CopyAction)
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        for folder in (folders := [path for path in paths if path.is_dir()]):
            self.state.chores.import_folder(folder)
        if len(paths) == 1 and not folders:
            self.state.workspace.wishes.reuse.emit(paths[0], "all")
        elif len(paths) > len(folders):
            text = "The gallery imports whole folders. Drop the folder that holds those files."
            self.state.workspace.warned.emit(text)

    def _lay_out(self) -> None:
        self._pages = styled(named(QStackedWidget(), "Pictures"), "well")
        self._pages.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        for page in (self.grid, self.lightbox, self.empty):
            self._pages.addWidget(page)
        middle = frame(column(self.search_bar, self._pages, gap=0))
        parts = (self.shelves, 200), (middle, 792), (self.inspector, 288)
        self._splitter = splitter(Qt.Orientation.Horizontal, *parts)
        self._splitter.setStretchFactor(1, 1)
        self.setLayout(whole := column(self._splitter, frame(row(), "rule"), self.status, gap=0))
        whole.setStretch(0, 1)

    def _wire(self) -> None:
        for signal in (self._browser.replaced, self._browser.shifted, self._stage.changed):
            signal.connect(self._show_page)
        for signal in (self.shelves.chosen, self.search_bar.done, self.inspector.done_typing):
            signal.connect(self._focus)
        for view in (self.grid, self.lightbox):
            view.dragged.connect(self.acts.outgoing.drag)
        self._pages.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self._pages.customContextMenuRequested.connect(self._offer_menu)
        self.grid.opened.connect(lambda: self._stage.enter(Mode.LOUPE))
        self.grid.size_wanted.connect(self._magnify)
        self.status.tile.valueChanged.connect(self.grid.set_tile_px)
        self.shelves.import_wanted.connect(self.import_folder)
        self.inspector.search_wanted.connect(self.search)
        self.acts.outgoing.told.connect(self.status.tell)
        self.acts.tag_wanted.connect(self._start_tagging)

    def _bind_keys(self) -> None:
        browser, edits, key = self._browser, self.state.edits, partial(keyed, self)
        for mode, letter in MODE_KEYS.items():
            key(mode.value, partial(self._stage.enter, mode), letter)
        key("Undo", edits.undo, "Ctrl+Z")
        key("Redo", edits.redo, "Ctrl+Shift+Z", "Ctrl+Y")
        key("Select all", self._select_all, "Ctrl+A")
        key("Select none", lambda: browser.select_only(()), "Ctrl+D")
        key("Search", self._start_searching, "Ctrl+F", "/")
        key("Zoom", self._toggle_zoom, "Z")
        key("Larger", lambda: self._magnify(1), "+", "=")
        key("Smaller", lambda: self._magnify(-1), "-")
        key("Auto-advance", self.status.advance.toggle, "A")
        key("Hide the panels", self._toggle_panels, "F")
        key("Rescan", self.state.chores.rescan, "F5")

    def _show_page(self) -> None:
        is_grid, was_typing = self._stage.mode == Mode.GRID, self._is_typing()
        page = self.empty if not self._browser.ids else self.grid if is_grid else self.lightbox
        self.status.tile.setEnabled(is_grid)
        if page is not self._pages.currentWidget():
            had_focus = self.focusWidget()
            self._pages.setCurrentWidget(page)
            if self.isVisible() and not was_typing and had_focus is not self.shelves:
                self._focus()

    def _is_typing(self) -> bool:
        return self.focusWidget() in (self.search_bar.text, self.inspector.tags)

    def _focus(self) -> None:
        (self.grid if self._pages.currentWidget() is self.grid else self._pages).setFocus()

    def _go_back(self) -> None:
        if self.lightbox.zoom.times > 1:
            self.lightbox.zoom.set()
        elif self._stage.mode != Mode.GRID:
            self._stage.enter(Mode.GRID)
        else:
            self._browser.select_only(())

    def _select_all(self) -> None:
        self._stage.enter(Mode.GRID)
        self._browser.select_only(self._browser.ids)

    def _start_searching(self) -> None:
        self.search_bar.text.setFocus()
        self.search_bar.text.selectAll()

    def _start_tagging(self) -> None:
        self.inspector.show()
        self.inspector.tags.setFocus()

    def _toggle_zoom(self) -> None:
        if self._stage.mode == Mode.GRID:
            self._stage.enter(Mode.LOUPE)
        else:
            self.lightbox.viewer.toggle_zoom()

    def _magnify(self, steps: int) -> None:
        if self._stage.mode == Mode.GRID:
            slider = self.status.tile
            slider.setValue(slider.value() + steps * slider.singleStep())
        else:
            self.lightbox.viewer.zoom_by(ZOOM_STEP**steps)

    def _toggle_panels(self) -> None:
        shown = self.shelves.isVisible()
        for panel in (self.shelves, self.inspector):
            panel.setVisible(not shown)

    def _offer_menu(self, at: QPoint) -> None:
        if self._browser.selection:
            self.acts.menu().popup(self._pages.mapToGlobal(at))

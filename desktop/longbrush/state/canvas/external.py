"""Editing a picture in another app: it gets a copy, and what it saves comes back."""

import sys
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QProcess, QTimer, Signal

from longbrush.core.library.gallery.opened import OpenedPictures
from longbrush.core.library.library import Library
from longbrush.core.library.metadata.pixels import picture_bytes
from longbrush.core.library.pictures.edit_copies import EDITOR_SUFFIXES, EditCopies, SavedEdit
from longbrush.core.library.pictures.inputs import open_flat
from longbrush.state.background import TaskQueue
from longbrush.state.canvas.canvas import CanvasState
from longbrush.state.workspace import Workspace
from longbrush_agent.contract.errors import LongbrushError

WATCH_MS, RETRY_MS = 700, 15_000


class ExternalEdits(QObject):
    """Polls the copies, since editors save by renaming, which a file watcher loses track of."""

    returned = Signal()

    def __init__(self, workspace: Workspace, library: Library, canvas: CanvasState) -> None:
        super().__init__()
        self._workspace, self._library, self._canvas = workspace, library, canvas
        self._copies = EditCopies(workspace.home.root / "canvas" / "edits")
        self._gallery = OpenedPictures(library.database, library.images.storage)
        self._timer = QTimer(workspace.background, singleShot=True, interval=WATCH_MS)
        self._timer.timeout.connect(self._poll)
        self._timer.start()

    def edit(self, picture: Path, app: str) -> None:
        def make_copy() -> Path:
            data, origin = picture_bytes(picture), open_flat(picture)[1]
            self._library.images.note_hash(picture, origin)
            return self._copies.create(self._gallery.add(data, picture.stem), origin)

        def start(copy: Path) -> None:
            self._timer.start(WATCH_MS)
            command = ["open", "-a", app] if sys.platform == "darwin" else [app]
            if QProcess.startDetached(command[0], [*command[1:], str(copy)])[0]:
                name = Path(app).stem
                said = f"A copy is opening in {name}. Each time you save it, it comes back here."
                self._workspace.warned.emit(said)
            else:
                remedy = "Choose another with File → Choose the app for editing."
                error = LongbrushError("bad_value", f"{app} could not be started.", remedy)
                self._workspace.failed.emit(error)

        self._workspace.background.run(TaskQueue.PICTURES, make_copy, start)

    def _poll(self) -> None:
        def work() -> bool:
            for edit in self._copies.saved():
                self._take(edit)
            return self._copies.exist()

        def failed(error: LongbrushError) -> None:
            self._workspace.failed.emit(error)
            self._timer.start(RETRY_MS)  # the library could not take it, so it is tried again

        def done(has_copies: bool) -> None:
            if has_copies:
                self._timer.start(WATCH_MS)

        self._workspace.background.run(TaskQueue.PICTURES, work, done, failed)

    def _take(self, edit: SavedEdit) -> None:
        """Add a saved file to the gallery. One that cannot be read is reported once."""
        try:
            if edit.path.suffix.lower() in EDITOR_SUFFIXES:
                message = f"{edit.path.name} is saved, but Longbrush cannot read that kind of file."
                remedy = f"Also save or export it as a PNG in {edit.path.parent}."
                raise LongbrushError("bad_picture", message, remedy)
            open_flat(edit.path)
        except LongbrushError as error:
            self._copies.mark_seen(edit)
            self._workspace.background.post(partial(self._workspace.failed.emit, error))
            return
        path = self._gallery.add(picture_bytes(edit.path), f"{edit.path.stem} edited", edit.parent)
        self._copies.mark_seen(edit)
        versions = {edit.parent, *self._gallery.edits_of(edit.parent)}
        self._workspace.background.post(lambda: self._show(path, versions))

    def _show(self, path: Path, versions: set[str]) -> None:
        """Put an edit on the canvas, under the mask and paint of the version that it replaces."""
        shown = self._canvas.document.origin if self._canvas.document else ""
        self._canvas.replace_picture(path, keep_layers=shown in versions)
        self.returned.emit()

"""Files that are dropped on the Create room."""

from pathlib import Path

from PySide6.QtCore import QEvent, QMimeData, QObject, Qt
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QWidget

from longbrush.state.workspace import Workspace

_NO_FILE = (
    "That picture came without its file, which holds its recipe. Save it, and drop the file here."
)


def take_files(workspace: Workspace, data: QMimeData) -> bool:
    """Whether it was a picture or a file. A link, or a spreadsheet's cells, is text."""
    files = [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
    if files:
        workspace.wishes.reuse.emit(files[0], "all")
    if len(files) > 1:
        workspace.warned.emit(f"Of the {len(files)} files only {files[0].name} is read.")
    if not files and (is_picture := data.hasImage() and (data.hasUrls() or not data.hasText())):
        workspace.warned.emit(_NO_FILE)
        return is_picture
    return bool(files)


class DropZone(QObject):
    def __init__(self, widget: QWidget, workspace: Workspace) -> None:
        super().__init__(widget)
        self._workspace = workspace
        widget.setAcceptDrops(True)
        widget.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QDropEvent):  # entering and moving are kinds of it
            return False
        if not (event.mimeData().hasUrls() or event.mimeData().hasImage()):
            return False
        event.setDropAction(Qt.DropAction.CopyAction)  # a move would delete the user's file
        event.accept()
        if event.type() == QEvent.Type.Drop and not take_files(self._workspace, event.mimeData()):
            self._workspace.warned.emit(_NO_FILE)
        return True

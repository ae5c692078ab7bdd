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
    """Restore a dropped file's recipe. Return False for text, such as a link or copied cells."""
    files = [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
    if files:
        workspace.signals.reuse_settings.emit(files[0], "all")
    if len(files) > 1:
        workspace.warned.emit(f"Of the {len(files)} files only {files[0].name} is read.")
    if not files and data.hasImage() and (data.hasUrls() or not data.hasText()):
        workspace.warned.emit(_NO_FILE)
        return True
    return bool(files)


class DropZone(QObject):
    def __init__(self, widget: QWidget, workspace: Workspace) -> None:
        super().__init__(widget)
        self._workspace = workspace
        widget.setAcceptDrops(True)
        widget.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QDropEvent):  # the base class of drag-enter and drag-move too
            return False
        if not (event.mimeData().hasUrls() or event.mimeData().hasImage()):
            return False
        event.setDropAction(Qt.DropAction.CopyAction)  # a move would delete the user's file
        event.accept()
        if event.type() == QEvent.Type.Drop and not take_files(self._workspace, event.mimeData()):
            self._workspace.warned.emit(_NO_FILE)
        return True

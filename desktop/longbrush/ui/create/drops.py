"""Pictures that are dropped on the Create room, or pasted there."""

from pathlib import Path

from PySide6.QtCore import QEvent, QMimeData, QObject, Qt
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QWidget

from longbrush.state.workspace import Workspace

_NO_FILE = (
    "Only a link to that picture came. Copy the picture itself, or save it and open the file."
)


def take_files(workspace: Workspace, data: QMimeData) -> bool:
    """Open a dropped or pasted picture. Return False for text, such as a link or copied cells."""
    files = [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
    if files:
        workspace.signals.open_picture.emit(files[0])
    if len(files) > 1:
        workspace.warned.emit(f"Of the {len(files)} files only {files[0].name} is read.")
    if not files and data.hasImage() and (data.hasUrls() or not data.hasText()):
        png = bytes(data.data("image/png").data())  # as it was copied, it may still have its recipe
        workspace.signals.paste_picture.emit(png or data.imageData())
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

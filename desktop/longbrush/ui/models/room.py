"""The library room."""

from PySide6.QtWidgets import QWidget

from longbrush.state.workspace import Workspace


class LibraryRoom(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()

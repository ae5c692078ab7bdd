"""The confirmation that precedes every destruction of a machine from the window."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QMessageBox, QWidget

from longbrush.state.rentals import RentalsState
from longbrush.ui.dialogs import confirm
from longbrush_agent.contract.errors import ErrorCode, LongbrushError


class DestroyConfirmation(QObject):
    """A prompt that lists what would be lost, and destroys the machines if the user agrees."""

    asked = Signal(QMessageBox)
    agreed = Signal()
    done = Signal(str)  # once per machine, with its label
    failed = Signal(LongbrushError)

    def __init__(self, rentals: RentalsState, parent: QWidget) -> None:
        super().__init__(parent)
        self._rentals, self._widget = rentals, parent
        self.box: QMessageBox | None = None

    def ask(self, *labels: str) -> None:
        def show(found: list[tuple[str, bool]]) -> None:
            def go() -> None:
                for key, (_, loses_work) in zip(labels, found, strict=True):
                    self._destroy(key, force=loses_work)

            self._confirm("\n\n".join(text for text, _ in found), go)

        self._rentals.describe_destruction(labels, show)

    def _confirm(self, text: str, on_yes: Callable[[], object]) -> None:
        self.box = confirm(self._widget.window(), "Destroy", text, on_yes)
        self.asked.emit(self.box)

    def _destroy(self, key: str, force: bool) -> None:
        def refused(error: LongbrushError) -> None:
            """Ask again if work has arrived meanwhile, or another account owns the machine."""
            if error.code in (ErrorCode.HOST_BUSY, ErrorCode.OTHER_ACCOUNT) and not force:
                self._confirm(error.problem.message, partial(self._destroy, key, True))
            else:
                self.failed.emit(error)

        self.agreed.emit()
        self._rentals.destroy(key, force, partial(self.done.emit, key), refused)

"""Real models: starters that fit the card, and those that the user already has."""

from PySide6.QtWidgets import QDialog, QPushButton, QStackedWidget, QWidget

from longbrush.state.workspace import Workspace
from longbrush.ui.hosts.wording import describe_devices, host_title
from longbrush.ui.models.own import OwnModels
from longbrush.ui.models.starter import StarterCard
from longbrush.ui.widgets import STRETCH, button, column, label, row, scrolling


class ModelsDialog(QDialog):
    def __init__(self, workspace: Workspace, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Models")
        self._hosts = workspace.hosts
        self._host_note = label(kind="muted", wrap=True)
        self.cards = [StarterCard(workspace, starter) for starter in workspace.models.starters]
        self.own = OwnModels(workspace.models)
        self._pages = QStackedWidget()
        starters = scrolling(column(self._host_note, *self.cards, STRETCH))
        self.tabs = {
            name: self._tab(name, page)
            for name, page in (("Starters", starters), ("Your models", self.own))
        }
        head = row(label("Models", "title"), STRETCH, *self.tabs.values(), gap=1)
        self.setLayout(
            column(head, self._pages, row(STRETCH, button("Close", self.accept)), gap=4, margin=5)
        )
        self.resize(760, 600)
        self.tabs["Your models" if len(workspace.models.models) > 1 else "Starters"].click()
        self._hosts.changed.connect(self._name_host)
        self._name_host()

    def _tab(self, name: str, page: QWidget) -> QPushButton:
        self._pages.addWidget(page)
        tab = button(name, lambda: self._pages.setCurrentWidget(page))
        tab.setCheckable(True)
        tab.setAutoExclusive(True)
        return tab

    def _name_host(self) -> None:
        status = self._hosts.status()
        devices = f" It has: {describe_devices(status.devices)}." if status.devices else ""
        self._host_note.setText(
            f"{host_title(status.host)} downloads a model from Hugging Face, once.{devices}"
        )

"""The controls that start downloads: where to, the Download button, and a site's token."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget
from shiboken6 import isValid

from longbrush.core.library.sites.files import SiteFile
from longbrush.core.library.sites.tokens import CIVITAI, HUGGING_FACE, SITES, Site
from longbrush.state.downloads import DownloadsState
from longbrush.state.workspace import Workspace
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import column, labelled, row
from longbrush.ui.widgets import button, label, named, show_text, styled
from longbrush_agent.contract.errors import ErrorCode, LongbrushError
from longbrush_agent.contract.files import format_size

Destination = Path | str | None  # a folder, a host's name, or Longbrush's own folder
TOKEN_ERRORS = (ErrorCode.TOKEN_NEEDED, ErrorCode.GATED_MODEL)
_OTHER_FOLDER = "Another folder…"


def error_text(error: LongbrushError) -> str:
    """Word an error for a place that has the token's field just below it."""
    text = str(error)
    for site in SITES.values():
        text = text.replace(site.how_to_sign_in, f"Give your {site.title} token below.")
    return text


class TokenRow(QWidget):
    changed = Signal()

    def __init__(self, downloads: DownloadsState, site: Site) -> None:
        super().__init__()
        self._downloads, self._site = downloads, site
        self._place_note = f"Make one at {site.token_page}."
        self.token = named(QLineEdit(echoMode=QLineEdit.EchoMode.Password), f"{site.title} token")
        self.token.setPlaceholderText(f"Paste a token from {site.token_page}")
        self.token.returnPressed.connect(lambda: self._set(self.token.text()))
        self.token.textChanged.connect(self._show_note)
        self.keep = button("Keep", lambda: self._set(self.token.text()))
        self.forget = button("Forget", lambda: self._set(None), "danger")
        named(self.keep, f"Keep the {site.title} token")
        named(self.forget, f"Forget the {site.title} token").hide()
        self.note = label(self._place_note, "muted", wrap=True)
        controls = row(self.token, self.keep, self.forget)
        self.setLayout(column(label(f"{site.title} token"), controls, self.note, gap=1))

    def show_place(self, place: str) -> None:
        note = f"Your token is in {place}." if place else "There is no token yet."
        if place == "memory":
            note = "This computer has no keyring, so your token lasts until Longbrush closes."
        self._place_note = note
        self._show_note()
        self.forget.setVisible(place in ("memory", "the keyring"))

    def _show_note(self) -> None:
        styled(self.note, "muted").setText(self._place_note)

    def _set(self, token: str | None) -> None:
        def failed(error: LongbrushError) -> None:
            styled(self.note, "failure").setText(str(error))

        self.token.clear()
        self._downloads.set_token(self._site, token, self.changed.emit, failed)


class DestinationPicker(QWidget):
    """The choice of where a download goes: a folder on this computer, or straight to a machine."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._places: list[Destination] = [None]
        self._picked_folders: list[Path] = []
        self.combo = narrow_combo({0: "This computer"})
        self.combo.activated.connect(self._pick_folder)
        self.setLayout(labelled("Save to", self.combo))

    @property
    def chosen(self) -> Destination:
        at = self.combo.currentIndex()
        return self._places[at] if at < len(self._places) else None

    def fill(self, chosen: Destination, with_folders: bool = True) -> None:
        titles: dict[Destination, str] = {None: "This computer"}
        if with_folders:
            for folder in (*self._workspace.models.folders, *self._picked_folders):
                titles[folder] = f"This computer: {folder}"
        for host in (host for host in self._workspace.hosts.hosts if not host.is_local):
            titles[host.name] = f"Straight to {host.name}"
        self._places = list(titles)
        self.combo.clear()
        self.combo.addItems([*titles.values(), *([_OTHER_FOLDER] if with_folders else [])])
        self.combo.setCurrentIndex(self._places.index(chosen) if chosen in titles else 0)

    def _pick_folder(self) -> None:
        if self.combo.currentIndex() == len(self._places):
            folder = QFileDialog.getExistingDirectory(self, "Choose where to save it")
            self._picked_folders += [Path(folder)] if folder else []
            self.fill(Path(folder) if folder else None)


class DownloadForm(QWidget):
    """Downloads the files that it is given, and asks for a site's token if one is wanted."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._downloads = workspace, workspace.downloads
        self._offers: list[SiteFile] = []
        self._starting: set[SiteFile] = set()
        self._errors: dict[SiteFile, LongbrushError] = {}
        self.destination = DestinationPicker(workspace)
        self.download = button("Download", self._download)
        self.outcome = label(wrap=True)
        self.token_rows = {site: TokenRow(self._downloads, site) for site in SITES.values()}
        self.setLayout(
            column(self.destination, self.download, self.outcome, *self.token_rows.values())
        )
        for each in self.token_rows.values():
            each.token.textEdited.connect(lambda: show_text(self.outcome, ""))
            each.changed.connect(self._download)
        self._downloads.changed.connect(self._show_button)
        self._show_errors()

    def set_offers(self, offers: list[SiteFile]) -> None:
        if offers != self._offers:
            self._offers = offers
            has_files = any(each.hub_id is None for each in offers) or not offers
            usual = self.destination.chosen if has_files else self._workspace.hosts.current
            self.destination.fill(usual, has_files)
            self._errors = {key: each for key, each in self._errors.items() if key in offers}
            self._show_errors()

    def _show_errors(self) -> None:
        errors = self._errors.items()
        lines = (f"{offer.name}: {error_text(error)}" for offer, error in errors)
        show_text(self.outcome, "\n".join(lines), "failure")
        refused = (offer for offer, error in errors if error.code in TOKEN_ERRORS)
        sites = {HUGGING_FACE if offer.hub_id else CIVITAI for offer in refused}
        for site, token_row in self.token_rows.items():
            token_row.setVisible(site in sites)
            if site in sites:
                token_row.token.setFocus()
        self._show_button()

    def _idle_offers(self) -> list[SiteFile]:
        waiting = (each for each in self._offers if each not in self._starting)
        return [each for each in waiting if not self._downloads.is_downloading(each)]

    def _show_button(self) -> None:
        idle = self._idle_offers()
        size = sum(each.size for each in idle)
        text = f"Download {format_size(size)}" if size else "Download"
        self.download.setText("Downloading…" if self._offers and not idle else text)
        self.download.setEnabled(bool(idle))
        self.destination.setEnabled(bool(idle))

    def _download(self) -> None:
        offers = self._idle_offers()
        self._starting.update(offers)
        self._errors = {}
        self._show_errors()
        for offer in offers:
            ended = partial(self._ended, offer)
            self._downloads.start(offer, self.destination.chosen, ended, ended)

    def _ended(self, offer: SiteFile, outcome: str | LongbrushError) -> None:
        self._starting.discard(offer)
        if isinstance(outcome, LongbrushError):
            if isValid(self) and self.isVisible() and offer in self._offers:
                self._errors[offer] = outcome
            else:  # the user has moved on
                self._workspace.warned.emit(f"{offer.name} was not downloaded. {outcome}")
        if isValid(self):
            self._show_errors()

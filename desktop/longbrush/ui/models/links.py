"""The page that downloads a model from a pasted link, and takes the sites' access tokens."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from longbrush.core.hosts.store import LOCAL
from longbrush.core.library.sites.files import SiteFile
from longbrush.core.library.sites.tokens import SITES, Site
from longbrush.state.downloads import DownloadsState
from longbrush.state.workspace import Workspace
from longbrush.ui.inputs import narrow_combo
from longbrush.ui.layouts import (
    STRETCH,
    CollapsibleSection,
    column,
    frame,
    labelled,
    row,
    scroll_area,
)
from longbrush.ui.models.activity import ActivityPanel
from longbrush.ui.widgets import button, label, named, show_text, styled
from longbrush_agent.contract.errors import ErrorCode, LongbrushError

HINT = "A model's page or a file's address. Every download resumes, and is checked by its hash."
_OTHER_FOLDER = "Another folder…"


class TokenRow(QWidget):
    changed = Signal()

    def __init__(self, downloads: DownloadsState, site: Site) -> None:
        super().__init__()
        self._downloads, self._site = downloads, site
        self.token = named(QLineEdit(echoMode=QLineEdit.EchoMode.Password), f"{site.title} token")
        self.token.setPlaceholderText(f"Paste a token from {site.token_page}")
        self.token.returnPressed.connect(lambda: self._set(self.token.text()))
        self.keep = button("Keep", lambda: self._set(self.token.text()))
        self.forget = button("Forget", lambda: self._set(None))
        self.note = label(kind="muted", wrap=True)
        controls = row(self.token, self.keep, self.forget)
        self.setLayout(column(label(site.title), controls, self.note, gap=1))

    def show_place(self, place: str) -> None:
        note = f"Your token is in {place}." if place else "There is no token yet."
        if place == "memory":
            note = "This computer has no keyring, so your token lasts until Longbrush closes."
        styled(self.note, "muted").setText(note)
        self.forget.setVisible(place in ("memory", "the keyring"))

    def _set(self, token: str | None) -> None:
        def failed(error: LongbrushError) -> None:
            styled(self.note, "failure").setText(str(error))

        self.token.clear()
        self._downloads.set_token(self._site, token, self.changed.emit, failed)


class LinkPage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._downloads = workspace, workspace.downloads
        self._offers: list[SiteFile] = []
        self._destinations: list[Path | str | None] = []  # a folder, a host, or the usual folder
        self._picked_folders: list[Path] = []
        self.link = named(QLineEdit(placeholderText="A link to Civitai or Hugging Face"), "Link")
        self.look = button("Look", self._look_up)
        self.outcome = label(HINT, "muted", wrap=True)
        self.title, self._about = label(kind="heading", wrap=True), label(kind="muted", wrap=True)
        self.file, self.place = narrow_combo(), narrow_combo()
        self.download = button("Download", self._download)
        choices = labelled("File", self.file), labelled("Save to", self.place)
        found = column(self.title, self._about, *choices, row(STRETCH, self.download), margin=3)
        self._found = frame(found, "card")
        self.token_rows = {site: TokenRow(self._downloads, site) for site in SITES.values()}
        safe = "A token stays on this computer. A host is given a signed address that soon expires."
        tokens = column(label(safe, "muted", wrap=True), *self.token_rows.values())
        self.tokens, self.activity = CollapsibleSection("Tokens", tokens), ActivityPanel(workspace)
        asking = column(row(self.link, self.look), self.outcome)
        whole = column(asking, self._found, self.activity, self.tokens, STRETCH, gap=4)
        self.setLayout(column(scroll_area(whole)))
        self._found.hide()
        self.activity.start()
        self._wire()

    def _wire(self) -> None:
        self.link.returnPressed.connect(self._look_up)
        self.link.textChanged.connect(self._found.hide)
        self.file.activated.connect(self._show_offer)
        self.place.activated.connect(self._pick_folder)
        self._downloads.arrived.connect(
            lambda model: self._show_status(f"{model.name} is in the Library.")
        )
        for each in self.token_rows.values():
            each.changed.connect(self._read_tokens)

    def offer_link(self, link: str) -> None:
        self.link.setText(link)
        self._look_up()

    def showEvent(self, event: QShowEvent) -> None:
        self.link.setFocus()
        self._read_tokens()

    def _read_tokens(self) -> None:
        def show(places: dict[Site, str]) -> None:
            for site, place in places.items():
                self.token_rows[site].show_place(place)
            states = (f"{site.title}: {'given' if at else 'none'}" for site, at in places.items())
            self.tokens.summary.setText(" · ".join(states))

        self._downloads.token_places(show)

    def _look_up(self) -> None:
        def found(offers: list[SiteFile]) -> None:
            self._show_status(HINT)
            if self.link.text().strip() == link:
                self._offers = offers
                self.file.clear()
                self.file.addItems([*map(str, offers)])
                self._show_offer()
                self._found.show()

        if link := self.link.text().strip():
            self._show_status("Asking the site…", busy=True)
            self._downloads.resolve_link(link, found, self._fail)

    def _show_offer(self) -> None:
        offer = self._offers[self.file.currentIndex()]
        self.title.setText(offer.about.title or offer.name)
        triggers = ", ".join(offer.about.triggers)[:300]
        show_text(self._about, f"Trigger words: {triggers}" if triggers else "")
        chosen = self._destinations[self.place.currentIndex()] if self._destinations else None
        self._list_destinations(chosen)

    def _list_destinations(self, chosen: Path | str | None) -> None:
        is_file = self._offers[self.file.currentIndex()].hub_id is None
        titles: dict[Path | str | None, str] = {None: "This computer: Longbrush's own folder"}
        for folder in [*self._workspace.models.folders, *self._picked_folders] if is_file else []:
            titles[folder] = f"This computer: {folder}"
        for host in (host for host in self._workspace.hosts.hosts if not host.is_local):
            titles[host.name] = f"Straight to the host {host.name}"
        self._destinations = list(titles)
        self.place.clear()
        self.place.addItems([*titles.values()])
        if is_file:
            self.place.addItem(_OTHER_FOLDER)
        self.place.setCurrentIndex(self._destinations.index(chosen) if chosen in titles else 0)

    def _pick_folder(self) -> None:
        if self.place.currentIndex() == len(self._destinations):
            folder = QFileDialog.getExistingDirectory(self, "Choose where to save it")
            self._picked_folders += [Path(folder)] if folder else []
            self._list_destinations(Path(folder) if folder else None)

    def _download(self) -> None:
        def begun(text: str) -> None:
            self.link.clear()
            self._show_status(text)

        offer = self._offers[self.file.currentIndex()]
        place = self._destinations[self.place.currentIndex()]
        self._show_status("Checking what the file is…", busy=True)
        if isinstance(place, str) or offer.hub_id:
            host = str(place or LOCAL)
            sent = f"{offer.name} has a card in the Library, and the host fetches its file."
            self._downloads.to_host(offer, host, lambda: begun(sent), self._fail)
        else:
            self._downloads.to_this_computer(offer, place, begun, self._fail)

    def _fail(self, error: LongbrushError) -> None:
        text = str(error)
        for site in SITES.values():
            text = text.replace(site.how_to_sign_in, f"Give your {site.title} token below.")
        self._show_status(text, "failure")
        if error.code in (ErrorCode.TOKEN_NEEDED, ErrorCode.GATED_MODEL):
            self.tokens.heading.setChecked(True)

    def _show_status(self, text: str, kind: str = "muted", busy: bool = False) -> None:
        styled(self.outcome, kind).setText(text)
        for each in (self.look, self.download):
            each.setEnabled(not busy)

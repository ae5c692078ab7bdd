"""The Gallery tab's state, in one place for its widgets."""

import msgspec

from longbrush.core.library.gallery.gallery import Gallery
from longbrush.state.gallery.browser import GalleryBrowser
from longbrush.state.gallery.edits import GalleryEdits
from longbrush.state.gallery.tasks import GalleryTasks
from longbrush.state.gallery.view import PREFERENCES_KEY, GalleryViewState, load_gallery_preferences
from longbrush.state.workspace import Workspace


class GalleryState:
    def __init__(self, workspace: Workspace) -> None:
        assert workspace.studio, "the tab is disabled until the library is open"
        self.workspace = workspace
        gallery = Gallery(workspace.studio.library.database, workspace.home)
        self.browser = GalleryBrowser(workspace.background, gallery)
        self.view = GalleryViewState(self.browser)
        self.edits = GalleryEdits(workspace, self.browser)
        self.tasks = GalleryTasks(workspace, self.browser)
        self.preferences = load_gallery_preferences(workspace.preferences.layout)

    def update_preferences(self, **habits: object) -> None:
        """Change the gallery's preferences, which are saved with the window's."""
        self.preferences = msgspec.structs.replace(self.preferences, **habits)
        self.workspace.preferences.layout[PREFERENCES_KEY] = msgspec.json.encode(self.preferences)

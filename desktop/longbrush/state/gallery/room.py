"""The Gallery tab's state, in one place for its widgets."""

import msgspec

from longbrush.core.library.gallery.gallery import Gallery
from longbrush.state.gallery.browser import Browser
from longbrush.state.gallery.chores import Chores
from longbrush.state.gallery.edits import Edits
from longbrush.state.gallery.stage import HABITS_KEY, Stage, load_habits
from longbrush.state.workspace import Workspace


class GalleryState:
    def __init__(self, workspace: Workspace) -> None:
        assert workspace.studio, "the tab is disabled until the library is open"
        self.workspace = workspace
        gallery = Gallery(workspace.studio.library.database, workspace.home)
        self.browser = Browser(workspace.background, gallery)
        self.stage = Stage(self.browser)
        self.edits = Edits(workspace, self.browser)
        self.chores = Chores(workspace, self.browser)
        self.habits = load_habits(workspace.preferences.layout)

    def remember(self, **habits: object) -> None:
        """Change the gallery's preferences, which are saved with the window's."""
        self.habits = msgspec.structs.replace(self.habits, **habits)
        self.workspace.preferences.layout[HABITS_KEY] = msgspec.json.encode(self.habits)

"""One user's library."""

import contextlib

from longbrush.core.home import Home
from longbrush.core.library.datasets import Datasets
from longbrush.core.library.folders import Watch
from longbrush.core.library.images import Images
from longbrush.core.library.inputs import Inputs
from longbrush.core.library.jobs import Jobs
from longbrush.core.library.models import Models
from longbrush.core.library.opening import Opening
from longbrush.core.library.rebuild import Aftermath, begin_rebuild, read_again
from longbrush.core.library.relocation import follow_move
from longbrush.core.library.trained import Trained
from longbrush_agent.contract.errors import LongbrushError


class Library:
    """The database and the stores built on it. `notices` tell the user of a rebuild. Copies of a
    library share its `id`, and each has its own `copy_id`."""

    def __init__(self, home: Home) -> None:
        self._opening = opening = Opening(home)
        self.notices: list[str] = []
        with opening.turn:
            self.database = opening.open()
            self.has_moved = follow_move(self.database, home)
            self.jobs = Jobs(self.database)
            if (backed_up := opening.take_rebuild()) is not None:
                begin_rebuild(self.database, self.jobs, home.pictures, bool(backed_up))
        self.images = Images(self.database, home.pictures)
        self.models = Models(self.database, home.hub_cache)
        self.aftermath = Aftermath(self.database)
        if backed_up is not None:  # it may take long, and other commands need not wait for it
            self.notices.append(read_again(self.database, self.jobs, self.images, backed_up))
            with contextlib.suppress(LongbrushError):  # downloaded and trained ones, if any
                self.models.scan(str(self.models.own_folder), Watch(), quick=True)
            opening.end_rebuild()
        self.id = str(self.database.setting("library_id"))
        self.copy_id = home.copy_id()
        self.inputs = Inputs(home.inputs, self.images.note_hash)
        self.datasets = Datasets(self.database)
        self.trained = Trained(self.database, self.models, self.images, home.training)
        self.hub_cache, self.folios = home.hub_cache, home.folios

"""One user's library."""

from longbrush.core.home import Home
from longbrush.core.library.database import Database
from longbrush.core.library.datasets import Datasets
from longbrush.core.library.images import Images
from longbrush.core.library.inputs import Inputs
from longbrush.core.library.jobs import Jobs
from longbrush.core.library.models import Models
from longbrush.core.library.trained import Trained


class Library:
    def __init__(self, home: Home) -> None:
        self.database = Database(home.database)
        self.id = str(self.database.setting("library_id"))
        self.jobs = Jobs(self.database)
        self.images = Images(self.database, home.pictures)
        self.models = Models(self.database, home.hub_cache)
        self.inputs = Inputs(home.inputs, self.images.note_hash)
        self.datasets = Datasets(self.database)
        self.trained = Trained(self.database, self.models, self.images, home.training)
        self.hub_cache, self.folios = home.hub_cache, home.folios

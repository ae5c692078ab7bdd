"""The gallery's parts, built on one library."""

from longbrush.core.home import Home
from longbrush.core.library.database import Database
from longbrush.core.library.gallery.catalogue import Catalogue
from longbrush.core.library.gallery.importer import Importer
from longbrush.core.library.gallery.index import Index
from longbrush.core.library.gallery.marks import Marks
from longbrush.core.library.gallery.places import Places
from longbrush.core.library.gallery.thumbnails import Thumbnails
from longbrush.core.library.gallery.trash import Trash


class Gallery:
    def __init__(self, database: Database, home: Home) -> None:
        self.index, places = Index(database), Places(home.pictures)
        self.thumbnails = Thumbnails(home.root / "thumbnails" / "v1")
        self.catalogue = Catalogue(database, self.index, places)
        self.marks = Marks(database, self.index)
        self.trash = Trash(database, self.index, places, self.thumbnails)
        self.importer = Importer(database, self.index, places)

import pytest

from longbrush.core.library.gallery.gallery import Gallery


@pytest.fixture
def library(desk):
    return desk.studio.library


@pytest.fixture
def gallery(desk, library):
    return Gallery(library.database, desk.home)


@pytest.fixture
def found(gallery):
    """Gives the entries that a query finds, by their files' stems."""

    def found(query=""):
        ids = gallery.catalogue.search(query).ids
        return {entry.path.stem: entry for entry in gallery.catalogue.entries(ids)}

    return found


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "old pictures"

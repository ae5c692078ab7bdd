import pytest

from longbrush.core.library.metadata.read import read_picture


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")

    def save(data, name="picture.png"):
        (folder / name).write_bytes(data)
        return folder / name

    return save


@pytest.fixture(scope="module")
def read(saved):
    return lambda data, **options: read_picture(saved(data), **options)

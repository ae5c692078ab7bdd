"""Copies of the library that are disturbed or interrupted."""

import os
import shutil

import pytest

from longbrush.core.home import Home
from longbrush.core.setup.library_copy import copy_library
from longbrush_agent.contract.errors import LongbrushError


def test_one_that_misses_a_file_stays_unfinished_and_resumes_on_a_coarse_drive(desk, tmp_path):
    studio, copy = desk.studio, Home.at(tmp_path / "drive")
    for folder in (desk.home.inputs, desk.home.pictures):
        folder.mkdir()
        (folder / "a.png").write_bytes(b"x")
    with pytest.raises(LongbrushError, match=r"a\.png was moved or deleted"):
        copy_library(studio, copy.root, lambda *_: shutil.rmtree(desk.home.pictures, True))
    assert not copy.database.exists()

    os.utime(done := copy.inputs / "a.png", (0, done.stat().st_mtime + 1.5))
    rounded = done.stat().st_mtime
    copy_library(studio, copy.root)
    assert copy.database.exists() and done.stat().st_mtime == rounded  # it was not copied again

"""Signals between the window's tabs, so that no tab needs to know the others."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

CREATE, GALLERY, LIBRARY, TRAIN = "Create", "Gallery", "Library", "Train"


class Wishes(QObject):
    room = Signal(str)  # by name
    reuse = Signal(Path, str)  # put a picture's `all`, `prompt` or `seed` into the editor
    sweep = Signal(str)  # draw the editor's prompt with the LoRA of this name at rising strengths
    cover = Signal(Path)  # make this picture the cover of a model, which the user then chooses
    bulk = Signal(object)  # starting from this BulkRequest
    bulk_run = Signal(str)  # by job id, or the latest if that is empty
    search = Signal(str)  # show this query in the gallery
    train = Signal(list)  # make a dataset of these pictures
    training_run = Signal(str)  # by job id
    folder = Signal(str)  # have the tab of this name ask for a folder to import

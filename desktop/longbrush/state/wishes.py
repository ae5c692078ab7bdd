"""What one room of the window asks of another, so that no room needs to know the others."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

CREATE, GALLERY, LIBRARY, TRAIN = "Create", "Gallery", "Library", "Train"


class Wishes(QObject):
    room = Signal(str)  # show the room of this name
    reuse = Signal(Path, str)  # put a picture's `all`, `prompt` or `seed` into the editor
    sweep = Signal(str)  # draw the editor's prompt with the LoRA of this name at rising strengths
    cover = Signal(Path)  # make this picture the cover of a model, which the user then chooses
    bulk = Signal(object)  # plan a bulk render, starting from this BulkWish
    bulk_run = Signal(str)  # show how the bulk render with this id stands, or with none the last
    search = Signal(str)  # show this query in the gallery
    train = Signal(list)  # make a dataset of these pictures
    training_run = Signal(str)  # show how the run with this id stands
    folder = Signal(str)  # have the room of this name ask for a folder to take in

"""The Library room, used as a person would."""

import json
import shutil

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel

from longbrush.core.library.models import reader
from longbrush.core.library.models.filters import ModelGroup
from longbrush.core.library.sites.tokens import CIVITAI
from longbrush.ui.models.card_painter import info_rect
from longbrush_agent.contract.probe.file import ModelKind
from tests.support.loras import lora_bytes, picture_bytes, write_lora
from tests.support.models import job

MARKUP = "<h1>Big</h1><img src=x>"


class Visitor:
    def __init__(self, user, qtbot, folder):
        self.user, self._qtbot, self.folder = user, qtbot, folder
        self.models, self.editor = user.workspace.models, user.window.controls.prompt
        self.room = user.window.rooms.enter("Library")

    def names(self):
        return [card.model.name for card in self.room.cards.cards]

    def model(self, name):
        return next(model for model in self.models.models if model.name == name)

    def cell(self, name):
        return self.room.grid.visualRect(self.room.cards.index_of(self.model(name).source))

    def click(self, name, info=False):
        place = info_rect(self.cell(name)) if info else self.cell(name)
        viewport = self.room.grid.viewport()
        self._qtbot.mouseClick(viewport, Qt.MouseButton.LeftButton, pos=place.center())

    def choose(self, name, title):
        self.room.model_actions.fill_menu(self.room.menu, self.model(name))
        next(each for each in self.room.menu.actions() if each.text() == title).trigger()

    def drop(self, path, on=None):
        data, viewport = QMimeData(), self.room.grid.viewport()
        data.setUrls([QUrl.fromLocalFile(path)])
        point = QPointF(viewport.mapTo(self.room, self.cell(on).center())) if on else QPointF()
        how = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        self.room.dropEvent(QDropEvent(point, Qt.DropAction.CopyAction, data, *how))

    def wait_for_colour(self, name, channel):
        def shows():
            colour = self.room.grid.viewport().grab(self.cell(name)).toImage().pixelColor(90, 110)
            return colour.getRgb()[channel] > 200 and sum(colour.getRgb()[:3]) < 300

        self.user.wait(shows)


@pytest.fixture
def visit(open_window, desk, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "QUICK_BYTES", 0)  # as for files of a real size
    folder = tmp_path / "Lora"
    card = {"activation text": "inky, ada (series)", "preferred weight": 0.7, "notes": MARKUP}
    write_lora(folder / "ink.safetensors")
    (folder / "ink.json").write_text(json.dumps(card | {"description": MARKUP}))
    (folder / "ink.preview.png").write_bytes(picture_bytes("red"))
    write_lora(folder / "old" / "oil.safetensors")
    write_lora(folder / "old" / "oil copy.safetensors", seed="oil")
    write_lora(folder / "big.safetensors", family="sdxl")
    (folder / "page.safetensors").write_text("<html>")

    def visit():
        visitor = Visitor(open_window(desk), qtbot, folder)
        visitor.drop(folder)
        visitor.user.wait(lambda: "Added" in visitor.room.banner.text.text())
        visitor.user.wait(lambda: all(model.hashed for model in visitor.models.models))
        return visitor

    return visit


def test_a_click_inserts_a_second_takes_out_and_a_misfit_says_why(visit):
    visitor = visit()
    room, editor = visitor.room, visitor.editor
    assert visitor.names() == ["ink", "oil", "oil copy", "big"]
    assert "web page" in room.banner.text.text() and room.problems.isVisible()
    visitor.wait_for_colour("ink", 0)
    editor.setPlainText("a hill")
    visitor.click("ink", info=True)
    assert (room.details.name.text(), editor.toPlainText()) == ("ink", "a hill")
    visitor.click("ink")
    assert editor.toPlainText() == r"a hill <lora:ink:0.7> inky, ada \(series\)"
    visitor.click("oil")
    room.details.active.box.setValue(0.35)
    assert editor.toPlainText().endswith("<lora:oil:0.35>")
    visitor.click("ink")
    assert editor.toPlainText() == "a hill <lora:oil:0.35>"
    visitor.click("big")
    assert "For SDXL, but practice is SD 1.5" in room.banner.text.text()
    assert editor.toPlainText() == "a hill <lora:oil:0.35>" and not room.details.sweep.isEnabled()


def test_searching_shelves_and_the_keyboard(visit, qtbot):
    visitor = visit()
    room = visitor.room
    room.sidebar.choose(visitor.folder / "old")
    assert visitor.names() == ["oil", "oil copy"]
    room.sidebar.choose(ModelGroup.DUPLICATES)
    visitor.click("oil", info=True)
    assert visitor.names() == ["oil", "oil copy"] and "Also at" in room.details.file.text()
    room.sidebar.choose(ModelKind.LORA)
    visitor.user.click(room.filters.fitting)
    assert "big" not in visitor.names()
    room.filters.search.setText("INKY (")
    assert visitor.names() == ["ink"]
    room.filters.search.setText("nothing such")
    visitor.user.click(room.card_area.clear)
    qtbot.keyClick(room.filters.search, Qt.Key.Key_Return)
    for key in (Qt.Key.Key_Right, Qt.Key.Key_Return):
        qtbot.keyClick(room.grid, key)
    assert visitor.editor.toPlainText() == "<lora:oil:1>"


def test_what_is_typed_is_kept_and_shown_as_text(visit, desk):
    visitor = visit()
    details = visitor.room.details
    visitor.click("ink", info=True)
    assert details.description.text() == details.notes.toPlainText() == MARKUP
    labels = [each for each in visitor.room.findChildren(QLabel) if each.text()]
    assert {each.textFormat() for each in labels} == {Qt.TextFormat.PlainText}
    details.triggers.setPlainText("wet; dry")
    details.weight.box.setValue(0.4)
    visitor.user.click(details.use)
    assert visitor.editor.toPlainText() == "<lora:ink:0.4> wet, dry"
    visitor.click("oil", info=True)
    details.notes.setPlainText("墨 🌸")
    visitor.user.leave()
    models = desk.studio.library.models
    assert models.find("ink").prompt_text == "<lora:ink:0.4> wet, dry"
    assert models.find("oil").info.notes == "墨 🌸"


def test_removing_is_undone_and_a_rescan_follows_the_disk(visit):
    visitor = visit()
    user, room = visitor.user, visitor.room
    visitor.choose("ink", "Add to favourites")
    visitor.choose("ink", "Remove from the Library")
    user.wait(lambda: "ink" not in visitor.names())
    user.click(room.banner.action)
    user.wait(lambda: "ink" in visitor.names())
    assert visitor.model("ink").edits.favourite
    shutil.rmtree(visitor.folder / "old")
    write_lora(visitor.folder / "new.safetensors")
    user.wait(lambda: not user.workspace.scanner.tasks)
    user.workspace.scanner.rescan(asked=True)
    user.wait(lambda: "new" in visitor.names())
    room.sidebar.choose(ModelGroup.MISSING)
    assert visitor.names() == ["oil", "oil copy"]


def test_a_sweep_is_one_click_and_its_picture_becomes_the_cover(visit, tmp_path):
    visitor = visit()
    user, room = visitor.user, visitor.room
    (blue := tmp_path / "blue.jpg").write_bytes(picture_bytes("blue", form="JPEG"))
    visitor.drop(blue, on="ink")
    visitor.wait_for_colour("ink", 2)
    visitor.editor.setPlainText("red square on white")
    visitor.click("oil", info=True)
    user.click(room.details.sweep)
    images = user.workspace.studio.library.images
    user.wait(lambda: len(images.newest(9, 0)) >= 6)
    drawn = [picture for picture in images.newest(9, 0) if picture.recipe.loras]
    assert {0.25, 1} <= {picture.recipe.loras[0].weight for picture in drawn}

    user.workspace.signals.set_cover.emit(drawn[0].path)
    assert user.window.rooms.current == "Library"
    user.wait(lambda: visitor.names()[0] == "oil")
    prompt = visitor.editor.toPlainText()
    visitor.click("oil")
    user.wait(lambda: visitor.model("oil").edits.cover)
    assert visitor.editor.toPlainText() == prompt


def test_a_look_up_and_a_download_that_is_paused_and_resumed(civitai, visit, monkeypatch):
    monkeypatch.delenv("CIVITAI_TOKEN")
    civitai.publish("oil.safetensors", lora_bytes("oil"))
    link = civitai.publish("wash.safetensors", data := lora_bytes(padding=9_000_000))
    visitor = visit()
    user, room = visitor.user, visitor.room
    assert civitai.requests == []
    user.click(room.look_up)
    user.wait(lambda: room.banner.text.text() == "Civitai knows 2 of 4 files.")
    assert visitor.model("oil").triggers == ("inkwash", "sumi-e")

    page = room.get_models().links
    page.offer_link(link)
    user.click(page.download)
    user.wait(lambda: "token below" in page.outcome.text())
    token_row = page.token_rows[CIVITAI]
    QTest.keyClicks(token_row.token, "not a token")
    assert "token below" not in page.outcome.text()
    user.click(token_row.keep)
    user.wait(lambda: token_row.note.property("kind") == "failure")
    QTest.keyClicks(token_row.token, civitai.token)
    assert token_row.note.property("kind") == "muted"
    user.click(page.token_rows[CIVITAI].keep)
    user.wait(lambda: "no keyring" in page.token_rows[CIVITAI].note.text())
    civitai.flowing.clear()
    page.place.setCurrentIndex(1)
    user.click(page.download)
    row = page.activity.rows[0]
    user.wait(lambda: "Downloading: 4.5 MB" in row.text.text())
    user.click(row.buttons[0])
    civitai.flowing.set()
    user.wait(lambda: row.buttons[0].text() == "Resume")
    user.click(row.buttons[0])
    user.wait(lambda: "wash" in visitor.names() and not page.activity.isVisible())
    assert (visitor.folder / "wash.safetensors").read_bytes() == data
    assert civitai.weight_requests()[-1][1] != "bytes=0-"


def test_a_link_offers_the_version_that_it_names(civitai, visit):
    civitai.publish("old.safetensors", lora_bytes(1))
    civitai.publish("new.safetensors", lora_bytes(2))
    visitor = visit()
    page = visitor.room.get_models().links
    page.offer_link("civitai.com/models/40/101")
    visitor.user.wait(lambda: page.file.currentText().startswith("old.safetensors"))
    page.offer_link("civitai:40@7")
    visitor.user.wait(lambda: "no version 7 of model 40" in page.outcome.text())
    assert not page.download.isVisible()


def test_a_link_goes_straight_to_a_host(civitai, visit, desk, sshd, tmp_path):
    desk.add_host("pod", sshd.line(), tmp_path / "work")
    host_key = sshd.host_key.with_name("host_key.pub").read_text().split()[:2]
    with desk.studio.hosts.editing("pod") as host:
        host.keys[f"127.0.0.1:{sshd.port}"] = " ".join(host_key)
    visitor = visit()
    user, room = visitor.user, visitor.room
    page = room.get_models().links
    page.offer_link(civitai.publish("wash.safetensors", lora_bytes()))
    user.wait(page.download.isVisible)
    page.place.setCurrentText("Straight to pod")
    user.click(page.download)
    room.sidebar.choose(ModelKind.LORA)
    user.wait(lambda: "wash" in visitor.names())
    user.wait(lambda: room.model_actions.hosts_text(visitor.model("wash")) == "pod")
    visitor.choose("ink", "Send to pod")
    user.wait(lambda: room.model_actions.hosts_text(visitor.model("ink")) == "This computer · pod")


def test_a_training_run_has_one_card_that_leads_to_its_checkpoints(visit, desk, shot):
    library = desk.studio.library
    run = library.jobs.add(job(0, library.id), "elsewhere", ())
    for position, name in enumerate(("cat-000100", "cat-000200", "cat")):
        path = write_lora(library.trained.folder / f"{name}.safetensors")
        library.models.add(str(path))
        library.database.query(
            "INSERT INTO checkpoints VALUES (?, ?, ?)", [run.id, position, path.name]
        )
    visitor = visit()
    room, others = visitor.room, ["ink", "oil", "oil copy", "big"]
    room.sidebar.choose(ModelKind.LORA)
    assert visitor.names() == ["cat", *others] and room.count.text().startswith("5 of 5 shown")
    visitor.click("cat", info=True)
    choice = room.details.checkpoint
    assert [*map(choice.itemText, range(choice.count()))] == ["cat", "cat-000200", "cat-000100"]
    QTest.keyClick(choice, Qt.Key.Key_Down)
    assert visitor.names() == ["cat-000200", *others]
    shot(visitor.user.window)
    visitor.user.click(room.details.use)
    assert visitor.editor.toPlainText() == "<lora:cat-000200:1>"
    room.filters.search.setText("000100")
    assert visitor.names() == ["cat-000100"]

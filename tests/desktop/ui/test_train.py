"""Training through the window."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QComboBox

from tests.support.training import concept_folder


def test_from_a_selection_through_its_captions_to_a_lora_and_its_grid(open_window, desk, qtbot):
    user = open_window(desk)
    user.generate("(green:1.1) triangle on black", count=4)
    user.sees("(green:1.1) triangle on black")
    gallery = user.window.rooms.enter("Gallery")
    user.wait(lambda: len(gallery.state.browser.ids) == 4)
    gallery.state.browser.select(0)
    gallery.state.browser.select(3, extend=True)
    gallery.gallery_actions.train.trigger()
    user.wait(lambda: user.window.rooms.current == "Train")
    room = user.window.rooms.enter("Train")
    page, form, run = room.page, room.form, room.run
    user.wait(lambda: page.caption.toPlainText() == "green triangle on black")
    assert page.tags.topLevelItem(0).text(1) == "4"

    qtbot.keyClicks(page.trigger, "zork")
    page.find_box.setText("green triangle")
    user.click(page.replace_all)
    page.caption.setPlainText("")
    user.wait(lambda: page.flagged.text() == "Flagged: 1")
    page.table.setCurrentIndex(page.table.rows.index(0))
    user.click(page.drop)
    assert page.count.text() == "3 pictures"
    user.click(page.undo)
    page.table.setCurrentIndex(page.table.rows.index(0))
    qtbot.keyClicks(page.caption, "at night")

    form.numbers["steps"].setText("many")
    assert "Steps cannot be 'many'" in form.notes.text()
    assert not form.go.isEnabled()
    form.numbers["steps"].setText("200")
    form.numbers["checkpoints"].setText("2")
    user.wait(lambda: "200 steps" in form.section.summary.text() and form.options[0][1].text())
    user.click(form.go)
    user.wait(lambda: run.isVisible() and run.chart.losses)
    assert [it.caption for it in room.runs.job.job.plan.examples] == [
        "zork, at night",
        *["zork, on black"] * 3,
    ]
    user.click(run.pause)
    user.wait(lambda: run.stage.text().startswith("Paused"))
    user.leave()
    user = open_window(desk)
    room = user.window.rooms.enter("Train")
    page, run = room.page, room.run
    user.wait(lambda: run.isVisible() and run.stage.text().startswith("Paused"))
    user.click(run.pause)
    user.wait(lambda: run.stage.text().startswith("Done") and len(run.uses) == 2)
    assert [len(each.samples) for each in room.runs.checkpoints] == [2, 2]

    user.click(run.grid)
    user.wait(lambda: user.workspace.preview.sheet)
    assert user.window.rooms.current == "Create"
    user.window.controls.prompt.setPlainText("")
    user.click(user.window.queue.rows[room.runs.job.id].details)
    user.click(run.uses[0])
    user.wait(lambda: "<lora:zork-" in user.window.controls.prompt.text)
    user.window.rooms.enter("Train")
    user.click(run.uses[-1])
    user.wait(lambda: user.window.controls.prompt.text == "<lora:zork:1> zork")

    # More pictures can join the dataset.
    gallery = user.window.rooms.enter("Gallery")
    user.wait(lambda: len(gallery.state.browser.ids) > 4)
    gallery.state.browser.select(0)
    gallery.gallery_actions.train.trigger()
    user.wait(QApplication.activeModalWidget)
    question = QApplication.activeModalWidget()
    question.findChild(QComboBox).setCurrentIndex(1)
    question.accept()
    user.wait(lambda: page.count.text() == "5 pictures")
    assert len(room.datasets.names) == 1


def test_a_folder_is_edited_and_kept_when_the_window_closes_at_once(
    open_window, desk, qtbot, tmp_path
):
    (concept_folder(tmp_path / "shapes", 3) / "bad.png").write_text("")
    user = open_window(desk)
    room = user.window.rooms.enter("Train")
    room.datasets.add_folder(tmp_path / "shapes")
    user.wait(lambda: room.page.faults.isVisible() and room.page.caption.toPlainText())
    qtbot.keyClick(room.page.caption, Qt.Key.Key_End)
    qtbot.keyClicks(room.page.caption, ", tilted")
    user.leave()
    assert (
        desk.ok("datasets", "show", "shapes")["pictures"][0]["caption"] == "zork on white, tilted"
    )

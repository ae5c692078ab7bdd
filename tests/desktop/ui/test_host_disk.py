import os

from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.upload import upload_files
from tests.support.loras import write_lora


def test_a_hosts_disk_is_shown_and_cleared_from_its_menu(user, warm_desk, tmp_path):
    studio = warm_desk.studio
    paths = [write_lora(tmp_path / f"{name}.safetensors", padding=10**6) for name in ("ash", "elm")]
    files = [studio.library.models.add(str(path))[0][0].files.files[0] for path in paths]
    with studio.connector.attach("local", make_hello(studio.library.id)) as link:
        upload_files(link, files, lambda: True)
    bar = user.window.host_bar
    bar.fill_menu()
    next(each for each in bar.menu.actions() if each.text() == "Disk space…").trigger()
    dialog, table = bar.dialog, bar.dialog.table

    def rows():
        items = map(table.topLevelItem, range(table.topLevelItemCount()))
        return {item.text(0): item for item in items}

    def agree():
        user.click(next(each for each in dialog.question.buttons() if each.text() == "Delete"))

    user.wait(rows)
    assert "free of" in dialog.summary.text() and rows()["ash"].text(1) == "1.0 MB"
    assert rows()["Uncollected pictures and training runs"].isDisabled()
    assert not dialog.delete.isEnabled()
    rows()["ash"].setSelected(True)
    if folder := os.environ.get("SCREENSHOTS"):
        dialog.grab().save(f"{folder}/disk.png")
    user.click(dialog.delete)
    assert dialog.question.text().startswith("Delete ash from this computer's engine, to free 1.0")
    agree()
    user.wait(lambda: dialog.note.text() == "Freed 1.0 MB.")
    assert "ash" not in rows() and "elm" in rows()

    user.click(dialog.delete_all)
    agree()
    user.wait(lambda: "elm" not in rows())
    assert not list(warm_desk.agent.places.models.glob("files/*")) and all(
        map(os.path.exists, paths)
    )
    dialog.reject()

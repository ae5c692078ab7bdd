"""Renting through the window, from stand-ins whose machines are real sshd processes."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from longbrush.core.clouds.offers import Limits
from longbrush.core.hosts.stages import SetupStage


def to_offers(user):
    bar = user.window.host_bar
    user.click(bar.add)
    wizard = bar.dialog
    user.click(wizard.rent_one)
    user.wait(lambda: wizard.offers.choice)
    return wizard


def rent(user):
    wizard = to_offers(user)
    user.click(wizard.offers.next)
    user.click(wizard.confirm.rent)
    return wizard


def agree(box):
    (yes,) = (b for b in box.buttons() if box.buttonRole(b) == box.ButtonRole.DestructiveRole)
    yes.click()


def row_of(user):
    def shown():
        return [each for each in user.window.rental_bar.machines.values() if each.isVisible()]

    user.wait(shown)
    return shown()[0]


def test_from_a_key_to_a_picture_and_an_idle_stop(open_window, desk, providers, containers):
    runpod, user = providers["runpod"], open_window(desk)
    bar, rentals = user.window.host_bar, user.workspace.rentals
    user.click(bar.add)
    wizard = bar.dialog
    user.click(wizard.rent_one)
    user.wait(lambda: wizard.page is wizard.keys)
    wizard.keys.fields["runpod"].setText("rpa_mistyped")
    user.click(wizard.keys.next)
    user.wait(lambda: "does not accept that API key" in wizard.keys.status.text())
    wizard.keys.fields["runpod"].setText(f" {runpod.key}\n")
    assert not wizard.keys.status.isVisible()
    user.click(wizard.keys.next)
    user.wait(lambda: wizard.offers.choice)
    assert "no keyring" in user.window.preview.notices.texts()[0]
    user.click(wizard.offers.next)
    assert not runpod.created
    assert wizard.confirm.rent.text() == "Rent it for $0.35 an hour"
    assert wizard.confirm.rent.property("kind") == "spend"
    assert wizard.confirm.promise.text().startswith("While Longbrush is open")
    assert wizard.confirm.alarm.isVisible()

    runpod.fail(runpod.CREATE, runpod.no_credit)
    user.click(wizard.confirm.rent)
    user.wait(lambda: "too little credit" in wizard.confirm.status.text())
    user.click(wizard.confirm.rent)
    user.wait(lambda: runpod.created and bar.choice.currentText() == "Cloud GPU")
    user.click(wizard.progress.leave)
    user.generate("red triangle on white")  # while it is starting
    row = row_of(user)
    user.click(row.start)
    user.wait(lambda: "is ready" in bar.dialog.progress.title.text())
    log = bar.dialog.progress.checklist.log.toPlainText()
    assert all(stage in log for stage in SetupStage if stage.name != "MODEL")
    user.click(bar.dialog.progress.leave)
    assert desk.studio.library.jobs.find(user.sees("red triangle on white").job).host == "Cloud GPU"
    assert (row.remark.text(), row.stop.isVisible()) == ("Auto-stop unconfirmed", True)
    assert "$0.35 an hour" in row.money.text()
    assert row.alert.isVisible()
    assert (row.remark.property("kind"), row.end.property("kind")) == ("costly", "danger")
    assert "may not let it" in row.alert.text.text()

    # An open window does not keep it awake.
    label = rentals.live[0].label
    rentals.set_limits(label, Limits(idle_minutes=0.05), lambda: None)
    user.wait(lambda: "stopped" in row.what.text() and "is stopped" in bar.status.text())
    assert runpod.count("OWN POST .*/action") == 1
    assert "a day for its disk" in row.money.text()
    assert row.start.property("kind") == "spend"
    user.generate("blue circle on black")
    user.click(row.limits)
    row.dialog.form.idle.setValue(20)
    user.click(row.dialog.save)
    user.wait(lambda: rentals.get(label).limits.idle_minutes == 20)
    user.click(row.start)
    user.sees("blue circle on black")
    user.wait(lambda: "Stops itself after 20 idle min" in row.remark.text())
    assert not row.alert.isVisible()

    user.click(bar.costs)
    assert bar.dialog.table.topLevelItem(0).text(2) == "RTX 4090 on RunPod"
    assert sum(total for _, total in bar.dialog.chart.days.values()) > 0
    bar.dialog.reject()

    user.window.close()
    assert "costs $0.35 an hour" in user.window.quit_dialog.text.text()
    user.click(user.window.quit_dialog.stop)
    user.wait(lambda: not user.window.isVisible())
    assert not runpod.only.running


def test_offers_are_sorted_plotted_and_explained(open_window, desk, runpod, vast, qtbot, shot):
    user = open_window(desk)
    page = to_offers(user).offers
    assert page.choice.title in page.reason.text()
    shot(page.window())
    assert not page.table.isVisible()
    on_demand = [row.choice for row in page.rows if not row.choice.offer.interruptible]
    user.click(page.cards.buttons[0])
    assert "Cheapest" in page.cards.buttons[0].accessibleName()
    assert page.choice.hourly == min(choice.hourly for choice in on_demand)
    at = ["fastest" in pick.roles for pick in page.cards.picks].index(True)
    user.click(fastest := page.cards.buttons[at])
    assert page.choice.seconds == min(choice.seconds for choice in on_demand if choice.seconds)
    assert [card for card in page.cards.buttons if card.isChecked()] == [fastest]

    user.click(page.all_offers)
    shot(page.window())
    for at in range(page.table.columnCount()):
        assert len({row.text(at) for row in page.rows}) > 1
    assert "Billed by second" in page.shared.text()
    assert {row.choice.offer.provider for row in page.rows} == {"runpod", "vast"}
    assert page.table.columnWidth(2) >= page.table.sizeHintForColumn(2)  # on a narrow screen too
    assert {"5+ GB", "63 GB"} <= {row.text(4) for row in page.rows}
    page.table.sortByColumn(5, Qt.SortOrder.DescendingOrder)
    prices = [row.choice.hourly for row in page.rows]
    assert prices == sorted(prices, reverse=True)
    dearest = page.rows[0].choice
    qtbot.mouseClick(page.plot, Qt.MouseButton.LeftButton, pos=page.plot.point(dearest).toPoint())
    assert page.choice is dearest
    assert "flagship GPU is wasted" in page.note.text()

    vast.fail("POST /api/v0/bundles", (429, {"error": "search_quota_exceeded"}))
    qtbot.keyClick(page.work, Qt.Key.Key_End)
    user.wait(lambda: page.choice and "training steps" in page.reason.text())
    assert min(row.choice.offer.vram_gb for row in page.rows) == 24
    assert "no more searches today" in page.status.text()


def test_a_bad_machine_gives_way_to_the_next_and_a_start_can_be_cancelled(
    open_window, desk, vast, containers
):
    vast.next_machines = [{"devices": None}, {"deaf": True}]
    user = open_window(desk)
    wizard = rent(user)
    first = wizard.offers.choice.offer
    user.wait(lambda: wizard.page is wizard.confirm and "next best" in wizard.confirm.note.text())
    assert "has been destroyed" in wizard.confirm.note.text()
    assert (wizard.offers.choice.offer != first, vast.instances) == (True, {})
    user.click(wizard.confirm.rent)
    user.wait(lambda: len(vast.created) == 2)
    user.click(wizard.progress.cancel)
    user.wait(lambda: wizard.progress.question.box)
    assert len(vast.instances) == 1
    agree(wizard.progress.question.box)
    user.wait(
        lambda: (
            "cancelled" in wizard.progress.outcome.text() and not user.window.rental_bar.isVisible()
        )
    )
    assert not vast.instances


def test_a_start_that_was_killed_is_found_and_gone_on_with(open_window, desk, vast, containers):
    process = desk.start("cloud", "rent", "--yes")
    assert any(line.strip() == SetupStage.BOOT for line in process.stderr)
    process.kill()
    process.communicate()
    user = open_window(desk)
    row = row_of(user)
    user.wait(lambda: "running" in row.what.text())
    user.workspace.hosts.select_new("Cloud GPU")
    user.wait(lambda: user.workspace.hosts.current == "Cloud GPU")
    user.generate("red circle", count=1000)
    user.wait(lambda: user.workspace.history.newest)

    user.click(row.end)
    user.wait(lambda: row.dialog)
    assert "may hold the only copy" in row.dialog.text()
    row.dialog.button(QMessageBox.StandardButton.Cancel).click()
    user.click(row.stop)
    user.wait(lambda: "stopped" in row.what.text())
    assert (len(vast.created), vast.only.running) == (1, False)


def test_this_computer_is_tested(user):
    bar = user.window.host_bar
    user.click(bar.add)
    user.click(bar.dialog.this_one)
    user.wait(lambda: "This computer is ready" in bar.dialog.outcome.text())

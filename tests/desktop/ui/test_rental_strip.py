"""What the window says and asks about rented machines."""

import pytest
from PySide6.QtWidgets import QMessageBox

from longbrush.core.clouds import rental as rentals
from tests.desktop.clouds.test_first_rental import stopped
from tests.desktop.ui.test_wizard import agree, rent, row_of
from tests.support.agent import command_of
from tests.support.fork_server import real_process


def test_each_start_names_a_stopped_disk_and_destroy_asks_first(open_window, desk, vast, shot):
    stopped(desk, vast, 3, destroy_after_days=7)
    user = open_window(desk)
    user.wait(lambda: user.window.preview.notices.texts())
    (notice,) = user.window.preview.notices.texts()
    assert "stopped for 3 days. Its disk costs $0.31 a day, or $9.30 a month" in notice
    assert "Longbrush destroys it" in notice
    row = row_of(user)
    user.click(row.limits)
    form = row.dialog.form
    assert (form.expires.isChecked(), form.limits.destroy_after_days) == (True, 7)
    shot(user.window, row.dialog)
    row.dialog.reject()

    for is_agreed in (False, True):
        row.dialog = None
        user.click(row.end)
        user.wait(lambda: row.dialog)
        assert "(RTX 4090 on Vast.ai) is destroyed for good, with its 50 GB" in row.dialog.text()
        assert not vast.count("DELETE")
        shot(row.dialog)
        if is_agreed:
            agree(row.dialog)
        else:
            row.dialog.button(QMessageBox.StandardButton.Cancel).click()
    user.wait(lambda: not vast.instances)


def test_a_two_factor_code_is_asked_for_with_the_key_and_when_the_login_expires(
    open_window, desk, providers, shot
):
    vast, user = providers["vast"], open_window(desk)
    vast.two_factor, bar, strip = True, user.window.host_bar, user.window.rental_bar
    user.click(bar.add)
    wizard = bar.dialog
    user.click(wizard.rent_one)
    user.wait(lambda: wizard.page is wizard.keys)
    wizard.keys.fields["vast"].setText(vast.key)
    user.click(wizard.keys.next)
    user.wait(lambda: wizard.code)
    wizard.code.code.setText("999999")
    user.click(wizard.code.go)
    user.wait(lambda: "The code is wrong" in wizard.code.status.text())
    shot(wizard.code)
    user.click(wizard.code.by_email)
    user.wait(lambda: "has been sent" in wizard.code.status.text())
    wizard.code.code.setText("445566")
    user.click(wizard.code.go)
    user.wait(lambda: wizard.offers.choice)
    user.click(wizard.offers.next)
    shot(wizard)
    wizard.reject()

    vast.sessions = dict.fromkeys(vast.sessions, False)
    user.wait(lambda: user.workspace.rentals.review(everywhere=True) or strip.isVisible())
    user.click(strip.logins["vast"].remedy)
    shot(user.window)
    strip.dialog.code.setText("112233")
    user.click(strip.dialog.go)
    user.wait(lambda: not strip.isVisible())


@pytest.mark.usefixtures("containers")
def test_closing_can_stop_a_machine_when_its_queue_is_done(
    open_window, desk, cloud, monkeypatch, shot
):
    monkeypatch.setattr(rentals, "EARLY_STOP_S", 4)
    monkeypatch.setattr("longbrush.state.rentals.REVIEW_MS", 4000)
    monkeypatch.setattr("longbrush.core.renting.watchdog.ARMING_S", 3)
    can_stop = cloud.name == "runpod"  # and is tested first; the other machine's key may not
    if not can_stop:
        cloud.fail("OWN", (403, {"msg": "This key may not do that"}), float("inf"))
    user = open_window(desk)
    wizard = rent(user)
    user.wait(lambda: "is ready" in wizard.progress.title.text())
    shot(wizard)
    user.click(wizard.progress.leave)
    row, jobs = row_of(user), desk.studio.library.jobs
    if can_stop:
        user.click(row.alert.remedy)
        agree(row.dialog)
        user.wait(lambda: "Stops itself" in row.remark.text() and row.when_done.isVisible())
    assert row.alert.isVisible() != can_stop
    inside = cloud.only.container.processes()
    (worker,) = (real_process(each) for each in inside if "worker" in command_of(each))
    worker.suspend()  # so that the job lasts for as long as the test needs
    user.generate("red circle", count=3)
    user.wait(lambda: any(v.job.sent for v in user.workspace.jobs.views()))
    user.wait(lambda: not user.workspace.jobs.close_warning())
    (heading,) = user.window.queue.headings.values()
    for box, wanted in ((heading.stop_afterwards, "queue"), (row.when_done, None)):
        user.wait(box.isVisible)
        box.click()
        user.wait(box.isEnabled)
        assert user.workspace.rentals.live[0].early_stop == wanted
        assert heading.stop_afterwards.isChecked() == row.when_done.isChecked() == bool(wanted)
    assert heading.stop_afterwards.text().split() == row.when_done.text().split()
    (job,) = jobs.open()
    shot(user.window)
    user.window.close()
    shot(user.window, user.window.quit_dialog)
    user.click(user.window.quit_dialog.when_done)
    if can_stop:
        user.wait(lambda: not user.window.isVisible())
    else:
        user.wait(lambda: "stays open" in user.window.quit_dialog.status.text())
        shot(user.window.quit_dialog)
    assert cloud.only.running
    worker.resume()
    user.wait(lambda: not cloud.only.running and not user.window.isVisible())
    assert jobs.get(job.id).collected == 3
    assert cloud.count("(PUT /api/v0/instances|POST .*/action)") == 1  # our start, or our stop

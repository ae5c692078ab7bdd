"""What the providers' own sources say that a first rental meets. No machine here boots."""

import json
import os
import subprocess
import sys
import time

import pytest

from longbrush.core.clouds.offers import Limits
from longbrush.core.clouds.ranking import GpuRequirement
from longbrush.core.clouds.rental import RentalState, WatchdogStatus, label_prefix
from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_download, draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.renting import auto_stop, control, launch
from longbrush.core.renting.auto_stop import stop_itself
from longbrush.core.renting.disks import destroy_at, disk_notices
from longbrush.core.renting.launch import UnusableOfferError
from longbrush.core.renting.review import review_rentals
from longbrush.core.renting.search import find_offers
from longbrush_agent.contract.errors import LongbrushError
from tests.desktop.clouds.test_providers import ALWAYS, booked, created, failure, live


def offers(desk):
    return [
        choice.offer for choice in find_offers(desk.studio, GpuRequirement(), fresh=True)[0].choices
    ]


def stopped(desk, cloud, days, **limits):
    """A machine that was used, and has been stopped for so many days."""
    label = created(desk, cloud).label
    control.stop(desk.studio, label)
    with desk.studio.clouds.rental_store.editing(label) as rental:
        rental.was_ready, rental.limits = True, Limits(**limits)
        rental.marks = [mark._replace(at=mark.at - days * 86_400) for mark in rental.marks]
    return rental


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ((), "112 233\r\n"),
        (("--by", "email"), "445566"),
        (("--by", "sms"), "778899"),
        ((), "abcd-efgh-1234"),
    ],
)
def test_a_two_factor_login_keeps_the_key_and_takes_each_kind_of_code(
    desk, providers, file_keyring, options, code
):
    vast = providers["vast"]
    vast.two_factor = True
    said = desk.refused("cloud", "key", "vast", typed=vast.key)
    assert "requires Two Factor Authentication" in said
    assert "`longbrush cloud code vast`" in said
    desk.ok("cloud", "code", "vast", *options, typed=code)
    assert desk.ok("cloud", "offers")["recommended"]
    (session,) = vast.sessions
    assert session in file_keyring.read_text()
    desk.ok("cloud", "key", "vast", "--forget")
    assert session not in file_keyring.read_text()


def test_a_login_that_expires_during_a_rental_is_asked_for_again_and_loses_no_stop(desk, vast):
    rental, clouds = created(desk, vast), desk.studio.clouds
    provider, vast.two_factor = clouds.provider("vast"), True
    with pytest.raises(LongbrushError, match="The code is wrong or has expired") as wrong:
        provider.log_in("000000")
    assert wrong.value.problem.code == "bad_code"
    provider.log_in("112233")
    assert (review_rentals(desk.studio), clouds.accounts.awaiting_code) == ([], set())

    vast.sessions = dict.fromkeys(vast.sessions, False)
    with pytest.raises(LongbrushError, match="may still be billing") as refused:
        control.stop(desk.studio, rental.label)
    assert (refused.value.problem.code, clouds.accounts.awaiting_code) == ("two_factor", {"vast"})
    clouds.provider("vast").log_in("112233")
    assert provider.account == rental.account
    assert provider.machines()  # one that was made earlier takes up the new login
    assert review_rentals(desk.studio) == []
    assert not vast.only.running
    clouds.accounts.awaiting_code.add("vast")  # as in a window, when a command has logged in
    assert (review_rentals(desk.studio), clouds.accounts.awaiting_code) == ([], set())


@pytest.mark.parametrize("status", [200, 400, 401, 402, 403, 404, 410, 429, 503])
@pytest.mark.parametrize("is_json", [True, False])
def test_every_refusal_has_the_providers_own_words_and_not_the_key(desk, cloud, status, is_json):
    words = f"Quota for <b>region</b> is nil ({cloud.key})"
    body = {"success": False, "msg": words} if is_json else words
    cloud.fail(cloud.CREATE, (status, body), ALWAYS)
    said = []
    with pytest.raises(LongbrushError) as caught:
        booked(desk, cloud).run(lambda stage, detail: said.append(detail), wait_minutes=0.001)
    assert "Quota for <b>region</b> is nil" in str(caught.value)
    assert cloud.key not in str(caught.value) + "".join(said)


def test_vast_offers_reach_the_hub_and_have_a_driver_for_the_image(desk, vast):
    refs = {offer.ref for offer in offers(desk)}
    assert "103" in refs
    assert not refs & {"107", str(vast.OLD_DRIVER)}


def test_vast_is_given_the_ssh_key_before_the_machine_has_started(desk, vast):
    created(desk, vast)
    lines = [line for line, _ in vast.requests]
    made = next(at for at, line in enumerate(lines) if line.startswith("PUT /api/v0/asks"))
    assert lines[made + 1] == f"POST /api/v0/instances/{vast.only.id}/ssh/"


def test_a_failed_vast_machine_is_not_offered_under_another_id(desk, vast):
    vast.machine_ids = {103: 600, 104: 600}
    assert offers(desk)[0].ref == "103"
    failure(desk, vast)
    assert not {offer.ref for offer in offers(desk)} & {"103", "104"}


def test_a_pod_with_no_address_is_left_early_for_a_secure_one(desk, runpod, monkeypatch):
    assert launch.NO_ADDRESS_S + 2 * launch.control.POLL_S < 120
    monkeypatch.setattr(launch, "NO_ADDRESS_S", 0.05)
    assert offers(desk)[0].tier == "Community"
    with pytest.raises(UnusableOfferError, match=r"no public address.*Secure") as caught:
        booked(desk, runpod).run(lambda stage, detail: None)
    assert caught.value.problem.code == "no_address"
    assert runpod.created[0].order["startSsh"] is True
    assert not runpod.instances
    assert {offer.tier for offer in offers(desk)} == {"Secure"}


def test_a_stopped_machine_is_destroyed_after_the_agreed_days(desk, cloud):
    rental = stopped(desk, cloud, 6.5, destroy_after_days=7)
    assert review_rentals(desk.studio) == []
    (listed,) = desk.ok("cloud", "list")["machines"]
    assert listed["destroy_at"] == pytest.approx(time.time() + 43_200, abs=600)
    assert "stopped for 6 days" in listed["disk_notice"]
    assert "a month" in listed["disk_notice"]
    desk.ok("cloud", "limits", rental.name, "--destroy-after-days", 6)
    assert "stopped for 6 days" in review_rentals(desk.studio)[0]
    assert (cloud.instances, live(desk)) == ({}, [])


def test_days_are_counted_afresh_if_the_bill_shows_that_it_ran_meanwhile(desk, cloud):
    rental = stopped(desk, cloud, 8, destroy_after_days=7)
    hours = 24 * 7 + time.time() % 86_400 / 3600  # the disk is billed for today too, in UTC
    cloud.charges[rental.ref] = [rental.rate * hours, 0.5]
    assert review_rentals(desk.studio) == []
    assert destroy_at(live(desk)[0]) == pytest.approx(time.time() + 7 * 86_400, abs=600)


def test_only_the_copy_that_chose_the_days_destroys_a_machine(desk, vast):
    rental = stopped(desk, vast, 8, destroy_after_days=7)
    desk.studio.library.copy_id = "0" * 8
    assert "save its limits again" in review_rentals(desk.studio)[0]
    control.set_limits(desk.studio, rental.label, rental.limits)
    assert "is gone" in review_rentals(desk.studio)[0]


def test_a_volume_is_told_of_while_its_machine_is_stopped_and_when_it_has_no_record(desk, cloud):
    label = created(desk, cloud, volume=True).label
    assert disk_notices(desk.studio.clouds.rental_store.read()) == []
    control.stop(desk.studio, label)
    assert "Volume 1" in disk_notices(desk.studio.clouds.rental_store.read())[-1]
    desk.home.rentals.unlink()
    desk.studio.library.copy_id = "0" * 8
    assert "has a volume of 50 GB" in review_rentals(desk.studio)[-1]


def test_a_fetch_is_no_work_for_the_ledger_and_goes_with_its_machine(desk, vast):
    rental, library = created(desk, vast), desk.studio.library
    fetch = library.jobs.add(draft_download(library, "practice").job, rental.name)
    review_rentals(desk.studio)
    with desk.studio.clouds.rental_store.editing(rental.label) as rental:
        rental.marks = [mark._replace(at=mark.at - 86_400) for mark in rental.marks]
        rental.seen_at -= 86_400
    vast.stop(vast.only)
    review_rentals(desk.studio)
    assert live(desk)[0].spent() < 1
    control.destroy(desk.studio, rental.label)
    assert library.jobs.find(fetch.id).state == "cancelled"
    assert [host.name for host in desk.studio.hosts.all()] == ["local"]


def test_a_disk_that_is_enlarged_at_its_provider_is_used(desk, vast):
    created(desk, vast)
    vast.only.order["disk"] += 30
    review_rentals(desk.studio)
    assert live(desk)[0].terms.disk_gb == 80


def test_the_users_own_stop_does_not_pass_a_test_of_the_auto_stop(desk, vast, monkeypatch):
    label = created(desk, vast).label
    monkeypatch.setattr(control, "stop_early", lambda *_: control.stop(desk.studio, label))
    with pytest.raises(LongbrushError, match="proves nothing"):
        stop_itself(desk.studio, label)


def test_an_earlier_failure_does_not_fail_a_test_of_the_auto_stop(desk, vast, monkeypatch):
    def stop_after_showing_an_old_record(studio, label):
        vast.stop(vast.only)
        rental = studio.clouds.rental_store.get(label)
        rental.guard = WatchdogStatus(alive=True, failures=3, quiet_s=900)
        return rental

    monkeypatch.setattr(control, "stop_early", lambda *_: None)
    monkeypatch.setattr(auto_stop, "sync_watchdog", stop_after_showing_an_old_record)
    stop_itself(desk.studio, created(desk, vast).label)
    assert live(desk)[0].state == RentalState.STOPPED


def test_a_machine_of_another_copy_of_the_library_is_left_alone(desk, cloud):
    start, copy = label_prefix(desk.studio.library.id), desk.studio.library.copy_id
    cloud.add_stranger(f"{start}{int(copy, 16) ^ 1:08x}1234abcd", running=False)
    ours = cloud.add_stranger(f"{start}{copy}1234abcd", running=False)
    assert ["Another copy" in each for each in review_rentals(desk.studio)] == [True, False]
    assert [each.ref for each in live(desk)] == [ours.id]


@pytest.mark.parametrize("has_work", [True, False])
def test_no_stopped_machine_is_destroyed_unasked_or_with_pictures_on_it(desk, vast, has_work):
    rental, library = (
        stopped(desk, vast, 400, destroy_after_days=int(has_work)),
        desk.studio.library,
    )
    if has_work:
        job = store_job(library, draft_job(library, Request("red")), rental.name)
        library.jobs.mark_sent(job.id)
    warnings = review_rentals(desk.studio)
    assert ["only copy" in each for each in warnings] == ([True] if has_work else [])
    assert live(desk)[0].state == RentalState.STOPPED


def test_a_job_is_cancelled_without_its_machine_once_that_is_gone(desk, vast):
    rental, library = stopped(desk, vast, 0), desk.studio.library
    job = store_job(library, draft_job(library, Request("red")), rental.name)
    control.destroy(desk.studio, rental.label)
    library.jobs.mark_sent(job.id)  # as if it had been destroyed at its provider, midway
    assert desk.ok("jobs", "cancel", job.id)["state"] == "cancelled"
    assert [host.name for host in desk.studio.hosts.all()] == ["local"]


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("typed", ["n", "y"])
def test_destroy_asks_at_a_terminal_and_names_what_goes(desk, vast, typed):
    rental, library = stopped(desk, vast, 0), desk.studio.library
    library.models.host_files.record(rental.name, ["a" * 64, "b" * 64])
    ours, theirs = os.openpty()
    os.write(ours, f"{typed}\n".encode())
    status = subprocess.call(
        [sys.executable, "-m", "longbrush", "cloud", "destroy", rental.name],
        env=os.environ | {"LONGBRUSH_HOME": str(desk.home.root)},
        stdin=theirs,
        stderr=theirs,
    )
    asked = " ".join(os.read(ours, 9999).decode().split())
    assert bool(vast.instances) == bool(status) == (typed == "n")
    if status:  # a script that was started from a terminal is not asked
        desk.finish(desk.start("cloud", "destroy", rental.name, stdin=theirs))
        assert not vast.instances
    os.close(ours)
    os.close(theirs)
    assert "Cloud GPU (RTX 4090 on Vast.ai)" in asked
    assert "50 GB disk" in asked
    assert "2 model files" in asked


def test_a_released_record_of_rentals_opens(desk, vast):
    created(desk, vast)
    stored = json.loads(desk.home.rentals.read_text())
    (rental,) = stored["rentals"]
    del rental["limits"]["destroy_after_days"], rental["offer"]["machine"]
    for name in ("early_stop", "stop_error", "failure", "model", "ran_at"):
        del rental[name]
    desk.home.rentals.write_text(json.dumps(stored))
    assert review_rentals(desk.studio) == []
    assert live(desk)[0].limits == Limits()

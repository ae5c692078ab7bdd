"""What providers answer when things go wrong. No machine here boots."""

import ast
import base64
import gzip
import re
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.clouds import api
from longbrush.core.clouds.hook import MAX_HOOK_CHARS, boot_hook, stripped_watchdog
from longbrush.core.clouds.offers import DiskTerms, Limits
from longbrush.core.clouds.ranking import GpuRequirement
from longbrush.core.clouds.rental import RentalState, label_prefix
from longbrush.core.clouds.runpod import RunPod
from longbrush.core.clouds.vast import Vast
from longbrush.core.hosts.stages import SetupStage, report_nothing
from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.renting import control
from longbrush.core.renting.booking import RentalRequest
from longbrush.core.renting.launch import RentalLauncher, UnusableOfferError
from longbrush.core.renting.review import review_rentals
from longbrush.core.renting.search import find_offers
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers import PROVIDERS
from tests.support.providers import HANG_UP, WEB_PAGE
from tests.support.waiting import wait_until

ALWAYS = float("inf")


class KilledError(BaseException):
    pass


def booked(desk, cloud, volume=False):
    cloud.next_machines.append(None)
    need = GpuRequirement(terms=DiskTerms(volume=volume))
    offer = find_offers(desk.studio, need)[0].choices[0].offer
    return RentalLauncher.new(desk.studio, RentalRequest(offer, need.terms, Limits()))


def created(desk, cloud, volume=False):
    """The record of a machine that was made, and that the desktop then lost sight of."""

    def die(stage, detail):
        if stage == SetupStage.BOOT:
            raise KilledError

    with pytest.raises(KilledError):
        (launch := booked(desk, cloud, volume)).run(die)
    assert review_rentals(desk.studio) == []
    return desk.studio.clouds.rental_store.get(launch.label)


def failure(desk, cloud):
    with pytest.raises(LongbrushError) as caught:
        booked(desk, cloud).run(report_nothing, wait_minutes=0.001)
    return caught.value


def live(desk):
    return [each for each in desk.studio.clouds.rental_store.read().rentals if each.is_live]


def test_the_hook_fits_and_needs_no_quoting():
    assert len(boot_hook()) <= MAX_HOOK_CHARS - 100  # another zlib may pack it less tightly
    sent = gzip.decompress(base64.b64decode(re.search(r"echo (\S+?)\|", boot_hook())[1]))
    assert ast.dump(ast.parse(sent)) == ast.dump(ast.parse(ast.unparse(stripped_watchdog())))
    assert not re.search(rb"vastai|runpodctl|graphql|/v\d/", sent, re.I)  # that travels as data
    assert not set(boot_hook()) & set("'\"\\\n")


@pytest.mark.parametrize("name", ["runpod", "vast"])
def test_a_key_is_checked_and_lives_only_in_the_keyring(desk, providers, file_keyring, name):
    key = providers[name].key
    assert "no API key" in desk.refused("cloud", "offers")
    assert "does not accept" in desk.refused("cloud", "key", name, typed="wrong")
    assert "only letters" in desk.refused("cloud", "key", name, typed="two words")
    assert not file_keyring.exists()
    desk.ok("cloud", "key", name, typed=f"\ufeff{key}\r\n")
    assert desk.ok("cloud", "offers")["recommended"].startswith(name)
    assert "--yes" in desk.refused("cloud", "rent")
    assert "more than $0.01" in desk.refused("cloud", "rent", "--yes", "--max-price", 0.01)
    assert "cannot be 0" in desk.refused("cloud", "rent", "--yes", "--cap", 0)
    assert "touches no other" in desk.refused("cloud", "destroy", providers[name].add_stranger().id)
    assert not providers[name].created
    assert key not in str(desk.ok("doctor"))
    assert key in file_keyring.read_text()
    desk.ok("cloud", "key", name, "--forget")
    assert key not in file_keyring.read_text()


@pytest.mark.parametrize(
    ("fault", "unfit"), [("no_credit", False), ("no_capacity", True), ("bad_key", False)]
)
def test_a_refusal_leaves_nothing(desk, cloud, fault, unfit):
    cloud.fail(cloud.CREATE, getattr(cloud, fault))
    error = failure(desk, cloud)
    assert (error.problem.code, isinstance(error, UnusableOfferError)) == (fault, unfit)
    assert "Nothing was rented" in str(error)
    assert (live(desk), len(desk.studio.hosts.all()), cloud.count(cloud.CREATE)) == ([], 1, 1)


def test_too_many_requests_are_waited_out(desk, cloud):
    cloud.fail(cloud.CREATE, cloud.too_often, times=3)
    cloud.fail(cloud.LIST, cloud.too_often, times=3)
    assert created(desk, cloud).state == RentalState.RUNNING
    assert len(cloud.created) == 1


@pytest.mark.parametrize("reply", [HANG_UP, (502, WEB_PAGE), (200, WEB_PAGE), (200, {}), "slow"])
def test_a_create_that_succeeds_unheard_makes_no_second_machine(desk, cloud, reply, monkeypatch):
    if reply == "slow":
        monkeypatch.setattr(api, "TIMEOUT_S", 1)
        reply = lambda: time.sleep(2) or HANG_UP  # noqa: E731
    for _ in range(60):  # so that ours is on a later page
        cloud.add_stranger()
    cloud.fail(cloud.CREATE, reply, after=True)
    assert created(desk, cloud).ref == cloud.only.id
    assert cloud.count(cloud.CREATE) == 1


def test_a_machine_that_turns_up_after_it_was_given_up_on_is_destroyed(desk, cloud):
    cloud.fail(cloud.CREATE, (504, WEB_PAGE))
    assert failure(desk, cloud).problem.code == "not_created"
    cloud.add_stranger(desk.studio.clouds.rental_store.read().rentals[0].label)
    assert "made a machine late" in review_rentals(desk.studio, everywhere=False)[0]
    assert (cloud.instances, live(desk)) == ({}, [])


def test_a_price_that_was_not_agreed_is_not_paid(desk, cloud):
    cloud.surcharge = 0.2
    assert failure(desk, cloud).problem.code == "price_changed"
    assert not cloud.instances


@pytest.mark.parametrize("reply", [(200, WEB_PAGE), (404, WEB_PAGE), (200, {}), (200, []), HANG_UP])
def test_no_odd_reply_is_taken_to_mean_that_a_machine_has_gone(desk, cloud, reply):
    rental = created(desk, cloud)
    cloud.fail(".*", reply, ALWAYS)
    assert "cannot be checked" in review_rentals(desk.studio)[0]
    with pytest.raises(LongbrushError, match="may still be billing"):
        control.destroy(desk.studio, rental.label)
    assert len(live(desk)) == 1
    cloud.faults.clear()
    assert review_rentals(desk.studio) == []
    assert (cloud.instances, live(desk)) == ({}, [])


def test_another_accounts_key_loses_no_machine(desk, cloud, monkeypatch):
    rental, first = created(desk, cloud), cloud.key
    cloud.key, instances, cloud.instances = "another", cloud.instances, {}
    monkeypatch.setenv(f"{cloud.name.upper()}_API_KEY", cloud.key)
    assert "may still be billing" in review_rentals(desk.studio)[0]
    assert control.destroy(desk.studio, rental.label, force=True).state == RentalState.GONE
    cloud.key, cloud.instances = first, instances
    monkeypatch.setenv(f"{cloud.name.upper()}_API_KEY", first)
    review_rentals(desk.studio)
    assert [each.label for each in live(desk)] == [rental.label]


def test_only_this_librarys_machines_are_taken_up(desk, cloud):
    cloud.add_stranger()
    cloud.add_stranger(label_prefix("0" * 16) + "1234abcd")
    ours = cloud.add_stranger(label_prefix(desk.studio.library.id) + "1234abcd", running=False)
    other, found = review_rentals(desk.studio)
    assert "Another copy" in other
    assert "forgotten machine" in found
    assert [(each.ref, each.state) for each in live(desk)] == [(ours.id, RentalState.STOPPED)]
    assert all(line.startswith("GET") for line, _ in cloud.requests)
    assert "destroy it" in desk.refused("hosts", "remove", "Cloud GPU", "--force")


def test_the_desktop_holds_to_the_cap_too_and_takes_in_the_providers_bill(desk, cloud):
    rental, book = created(desk, cloud), desk.studio.clouds.rental_store
    with book.editing(rental.label) as stored:
        stored.created_at -= 3600
    cloud.charges[rental.ref] = [2.0, 4.0]
    assert review_rentals(desk.studio) == []
    assert book.get(rental.label).spent() == pytest.approx(6, abs=0.01)
    assert "reached its cap" in review_rentals(desk.studio)[0]
    assert not cloud.only.running


def test_offers_are_remembered_for_a_while(desk, vast):
    assert find_offers(desk.studio, GpuRequirement()) == find_offers(desk.studio, GpuRequirement())
    assert vast.count("POST /api/v0/bundles") == 2  # on demand, and by bid


@pytest.mark.parametrize("name", ["rentals", "speeds"])
def test_a_newer_record_is_refused_untouched(desk, vast, name):
    path = getattr(desk.studio.home, name)
    path.write_text('{"format": 2}')
    assert "newer Longbrush" in desk.refused("cloud", "offers")
    assert path.read_text() == '{"format": 2}'


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["direct", "host", "port", "22/tcp", "id"]), inner)
    ),
    max_leaves=6,
)
FIELDS = "status ssh cost gpu mounts createdAt actual_status ports public_ipaddr ssh_port"


@given(st.fixed_dictionaries({"id": st.just("7")}, optional=dict.fromkeys(FIELDS.split(), JSON)))
def test_any_fields_give_a_machine_with_safe_addresses(row):
    for provider in (RunPod(PROVIDERS["runpod"], "key"), Vast(PROVIDERS["vast"], "key")):
        machine = provider._machine(row)
        assert machine.price >= 0
        assert all(
            e.host.isascii() and " " not in e.host and e.host[0] != "-" for e in machine.endpoints
        )


def test_a_new_machine_that_is_not_shown_yet_is_waited_for(desk, cloud):
    absent = (404, {"title": "Not Found"}) if cloud.name == "runpod" else (200, {"instances": None})
    cloud.fail(r"GET .*/\d+/?$", absent, times=3)
    assert failure(desk, cloud).problem.code in ("no_boot", "no_answer")
    assert (len(cloud.created), cloud.instances, live(desk)) == (1, {}, [])


def test_a_stop_during_the_create_call_waits_for_the_machine_and_destroys_it(desk, cloud):
    launch, ended = booked(desk, cloud), []

    def stop():
        ended.append((control.stop(desk.studio, launch.label).state, dict(cloud.instances)))

    def meanwhile():
        stopping.start()
        wait_until(lambda: desk.studio.clouds.rental_store.get(launch.label).wish, "the wish")
        return 200, {"id": cloud.only.id, "new_contract": cloud.only.id}

    stopping = threading.Thread(target=stop)
    cloud.fail(cloud.CREATE, meanwhile, after=True)
    with pytest.raises(LongbrushError, match="cancelled"):
        launch.run(report_nothing)
    stopping.join()
    assert ended == [(RentalState.GONE, {})]


def test_a_destroy_that_was_put_off_spares_work_that_came_meanwhile(desk, cloud):
    rental, library = created(desk, cloud), desk.studio.library
    with desk.studio.clouds.rental_store.editing(rental.label) as stored:
        stored.was_ready = True
    cloud.fail("DELETE", (503, WEB_PAGE), ALWAYS)
    with pytest.raises(LongbrushError, match="will try again"):
        control.destroy(desk.studio, rental.label)
    library.jobs.mark_sent(store_job(library, draft_job(library, Request("red")), rental.name).id)
    cloud.faults.clear()
    review_rentals(desk.studio)
    assert (cloud.only.running, live(desk)[0].state) == (False, RentalState.STOPPED)


def test_a_list_of_hosts_that_lacks_its_hosts_is_damaged_and_not_empty(desk):
    desk.studio.home.hosts.write_text('{"format": 1, "host": [{"name": "pod"}]}')
    with pytest.raises(LongbrushError, match="is damaged"):
        desk.studio.hosts.all()

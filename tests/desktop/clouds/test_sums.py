"""Costs, estimates, the order of offers, and the ledger."""

from datetime import date, datetime

import pytest
from msgspec.structs import replace

from longbrush.core.clouds.cost import cost_of
from longbrush.core.clouds.ledger import apply_bill, ledger, record_rate
from longbrush.core.clouds.offers import DiskTerms, Limits, Offer
from longbrush.core.clouds.ranking import GpuRequirement, rank
from longbrush.core.clouds.rental import ProviderMachine, Rental, RentalState
from longbrush.core.clouds.rental_store import RentalRecords
from longbrush.core.clouds.speeds import MeasuredSpeeds
from longbrush.core.clouds.workloads import WORKLOADS, WorkKind, card_name, card_of
from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush.core.sync.rental_monitor import RentalMonitor
from longbrush_agent.contract.protocol import Device, HostJobState, JobStatus
from longbrush_agent.contract.usage import DeviceUsage

HOUR = 3600


def offer(gpu, vram_gb, price, **facts):
    return Offer(f"{gpu} {price}", "vast", "1", gpu, vram_gb, price, "On demand", **facts)


OFFERS = [
    offer("RTX 3060", 12, 0.07),
    offer("RTX 3090", 24, 0.22),
    offer("RTX 4090", 24, 0.34),
    offer("RTX 4090", 24, 0.15, interruptible=True),
    offer("H100 SXM", 80, 2.69),
    offer("Imaginary 9", 48, 0.01),
]


def test_the_public_run_and_the_units_of_billing(desk):
    run = desk.ok(
        "cost", "--images", 9_274_913, "--seconds-per-image", 7, "--price", 0.104, "--gpus", 750
    )
    assert run["dollars"] == pytest.approx(1872, rel=0.003)
    assert run["hours"] == pytest.approx(24, rel=0.003)
    assert run["images_per_dollar"] == pytest.approx(4954, rel=0.003)
    assert "cannot be nan" in desk.refused(
        "cost", "--images", 1, "--seconds-per-image", 1, "--price", "nan"
    )
    for billing, seconds in (("second", 65), ("minute", 120), ("hour", HOUR)):
        assert cost_of(10, 3.5, 3600, setup_s=30, billing=billing).dollars == seconds
    assert cost_of(3, 60, 3600, gpus=2) == (180, 120 / HOUR, 1 / 60)
    assert cost_of(1, 1, 0).images_per_dollar is None


@pytest.mark.parametrize(
    ("family", "steps", "published_s"), [("sd15", 50, 1.6), ("sdxl", 50, 5.93), ("sdxl", 30, 3.3)]
)
def test_estimates_keep_to_the_timings_that_they_were_fitted_to(family, steps, published_s):
    seconds = WORKLOADS[family]._replace(steps=steps).seconds(card_of("A100"), 80)
    assert seconds == pytest.approx(published_s, rel=0.05)


@pytest.mark.parametrize(
    ("said", "name"),
    [
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("RTX_3080_Ti", "RTX 3080 Ti"),
        ("RTX 6000Ada", "RTX 6000 Ada"),
        ("NVIDIA A100-SXM4-80GB", "A100"),
        ("H100 PCIE", "H100 PCIe"),
        ("L40S", "L40S"),
        ("RTX 4090 Laptop GPU", "RTX 4090 Laptop GPU"),
    ],
)
def test_card_names(said, name):
    assert card_name(said) == name


def test_value_depends_on_the_work():
    def ranked(work, model):
        return rank(OFFERS, GpuRequirement(work, model), MeasuredSpeeds({})).choices

    interactive = ranked(WorkKind.INTERACTIVE, "sdxl")
    assert (interactive[0].offer.id, interactive[-1].offer.interruptible) == ("RTX 4090 0.34", True)
    assert "take one on demand" in interactive[-1].note
    assert (interactive[-2].seconds, interactive[-2].offer.gpu) == (None, "Imaginary 9")
    assert ranked(WorkKind.BULK, "sdxl")[0].offer.interruptible
    assert ranked(WorkKind.INTERACTIVE, "sd15")[0].offer.price < 0.3
    for work, model in ((WorkKind.TRAINING, "sd15"), (WorkKind.BULK, "flux1")):
        assert "RTX 3060" not in [each.offer.gpu for each in ranked(work, model)]
    wasted = [each.offer.gpu for each in ranked(WorkKind.BULK, "sd15") if "wasted" in each.note]
    assert wasted == ["H100 SXM"]


def test_dear_traffic_outweighs_a_cheap_hour():
    offers = [offer("RTX 4090", 24, 0.30, down_per_gb=0.05), offer("RTX 4090", 24, 0.34)]
    assert (
        rank(offers, GpuRequirement(workload="flux1"), MeasuredSpeeds({})).choices[0].offer.price
        == 0.34
    )


def test_a_measured_speed_takes_the_estimates_place(desk):
    studio, card = desk.studio, Device("cuda:0", "NVIDIA GeForce RTX 3090", 24 << 30)
    follow = RentalMonitor(studio, "local")
    for busy_s, size in ((60, 512), (2.5, 512), (0.1, 64)):  # the first loads the model
        request = Request("red", size=(size, size), steps=25, cfg=7)
        job = store_job(studio.library, draft_job(studio.library, request), "local")
        follow.record_speed(
            JobStatus(job.id, 0, HostJobState.DONE, usage=DeviceUsage(busy_s)), (card,)
        )
    choices = rank(OFFERS, GpuRequirement(workload="sd15"), studio.clouds.speeds.read()).choices
    assert [(c.offer.gpu, c.seconds) for c in choices if c.measured] == [
        ("RTX 3090", pytest.approx(2.5))
    ]


EVENING = datetime(2026, 3, 3, 23).timestamp()


def rental_since_evening():
    dear_disk = offer("RTX 4090", 24, 1, running_storage=0.72, stopped_storage=1.44)
    facts = {"label": "l", "name": "n", "provider": "vast", "account": "", "created_at": EVENING}
    rental = Rental(**facts, offer=dear_disk, terms=DiskTerms(100), limits=Limits(30, 5.5))
    see(rental, RentalState.RUNNING, 0)
    return rental


def see(rental, state, hours, has_work=False):
    now = EVENING + hours * HOUR
    record_rate(
        rental, ProviderMachine("1", "l", state, state == RentalState.RUNNING), now, has_work
    )
    rental.state, rental.seen_at = state, now


def test_the_ledger_splits_at_midnight_and_counts_a_stopped_machines_disk():
    rental = rental_since_evening()
    see(rental, RentalState.RUNNING, 3)
    see(rental, RentalState.STOPPED, 3)
    see(rental, RentalState.STOPPED, 30)
    see(rental, RentalState.GONE, 30)
    lines = ledger(RentalRecords(rentals=[rental]), EVENING + 99 * HOUR)
    assert [line.day for line in lines] == [date(2026, 3, day) for day in (5, 4, 3)]
    assert [line.gpu_dollars for line in lines] == pytest.approx([0, 2, 1])
    assert [line.storage_dollars for line in lines] == pytest.approx([1, 0.2 + 22 * 0.2, 0.1])
    assert rental.spent() == pytest.approx(sum(line.dollars for line in lines))


@pytest.mark.parametrize(("has_work", "guess_h"), [(False, 0.5), (True, 5)])
def test_a_stop_that_nobody_saw_is_guessed_and_then_settled_by_the_bill(has_work, guess_h):
    rental = rental_since_evening()
    see(rental, RentalState.STOPPED, 10, has_work)
    assert rental.marks[-1].at == pytest.approx(EVENING + guess_h * HOUR)
    lagging = replace(rental, marks=list(rental.marks))
    apply_bill(lagging, 0.5, EVENING + 10 * HOUR)
    assert (lagging.marks, lagging.doubt) == (rental.marks, rental.doubt)
    apply_bill(rental, 2 * 1.1 + 11 * 0.2, EVENING + 13 * HOUR)
    assert (rental.marks[-1].at - EVENING, rental.doubt) == (pytest.approx(2 * HOUR), None)

"""Offers are filtered by the RAM that the model needs beside their card."""

import pytest

from longbrush.core.clouds.offers import Limits
from longbrush.core.clouds.ranking import GpuRequirement
from longbrush.core.hosts.stages import SetupStage
from longbrush.core.renting.booking import RentalRequest
from longbrush.core.renting.launch import RentalLauncher, UnusableOfferError
from longbrush.core.renting.search import find_offers

FLUX = GpuRequirement(workload="flux1")


class CreatedError(BaseException):
    pass


def rent_a4000(desk, runpod):
    def stop_at_boot(stage, detail):
        if stage == SetupStage.BOOT:
            raise CreatedError

    runpod.next_machines.append(None)
    offer = next(c.offer for c in find_offers(desk.studio, FLUX)[0].choices if "A4" in c.offer.gpu)
    with pytest.raises(CreatedError):
        RentalLauncher.new(desk.studio, RentalRequest(offer, FLUX.terms, Limits())).run(
            stop_at_boot
        )


def test_the_ram_that_is_needed_depends_on_the_card_and_the_model(desk, vast):
    vast.OFFERS = (*vast.OFFERS, (107, "RTX 4080", 16376, 0.2, "Spain, ES"))
    vast.ram_mb |= {102: 7900, 104: None, 107: 7900}

    def listed(model):
        offers = desk.ok("cloud", "offers", "--model", model, "--sort", "ram")["offers"]
        return {each["id"]: (each["ram_gb"], each["least_ram_gb"]) for each in offers}

    for_flux = listed("flux")
    assert (for_flux["vast-102"], for_flux["vast-104"]) == ((8, 5), (None, 5))
    assert "vast-107" not in for_flux
    assert listed("sdxl")["vast-107"] == (8, 5)
    said = desk.run("cloud", "rent", "vast-107", "--model", "flux").said
    assert "FLUX.1 dev needs 13 GB of RAM with the RTX 4080, and that machine has 8 GB" in said
    assert not vast.created


def test_an_empty_list_says_that_ram_is_what_is_short(desk, vast):
    vast.ram_mb = dict.fromkeys(vast.ram_mb, 3900)
    ranking, (warning,) = find_offers(desk.studio, FLUX)
    assert not ranking.choices
    assert "FLUX.1 dev needs 5 GB of RAM with the RTX 3090, and that machine has 4 GB." in warning


def test_runpod_is_asked_for_the_ram(desk, runpod):
    rent_a4000(desk, runpod)
    assert runpod.only.order["gpu"]["minRamPerGpu"] == 13


def test_a_pod_with_too_little_ram_is_not_made(desk, runpod):
    runpod.ram_gb = 8
    with pytest.raises(UnusableOfferError, match="cannot supply that RTX A4000"):
        rent_a4000(desk, runpod)
    assert not runpod.created


def test_a_runpod_that_does_not_know_the_field_still_rents_one_pod(desk, runpod):
    runpod.gpu_fields = "id count minCudaVersion"
    rent_a4000(desk, runpod)
    assert (len(runpod.created), runpod.count(runpod.CREATE)) == (1, 2)

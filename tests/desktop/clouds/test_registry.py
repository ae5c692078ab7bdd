"""A provider is one spec and one client, and an unknown name is an error."""

import base64
import json
from unittest.mock import Mock

import pytest

from longbrush.core.bulk.launch import check_controller
from longbrush.core.clouds.hook import TERMS
from longbrush.core.clouds.offers import Limits, Offer
from longbrush.core.clouds.provider import ProviderClient
from longbrush.core.clouds.ranking import GpuRequirement
from longbrush.core.hosts.stages import report_nothing
from longbrush.core.hosts.store import Host
from longbrush.core.renting.booking import RentalRequest
from longbrush.core.renting.launch import RentalLauncher
from longbrush.core.renting.search import find_offers
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers import PROVIDERS, routes_for
from longbrush_agent.contract.providers.spec import ProviderSpec
from longbrush_agent.daemon import fleets

ROUTES = {"id": "BOX", "key": "BOX_KEY", "read": "/", "stop": [{"call": ["POST", "/<id>/off"]}]}
TOY = ProviderSpec(
    *("toy", "Toy Cloud", "http://toy.invalid", "toy.invalid/keys", "toy.invalid/credit", True),
    client=f"{__name__}:ToyClient",
    self_stop=lambda api: ROUTES,
    community_domain="boxes.toy.invalid",
)


class OrderedError(BaseException):
    pass


class ToyClient(ProviderClient):
    machine = start = stop = destroy = delete_volume = billed = Mock(return_value=None)
    machines = volumes = Mock(return_value=[])

    def default_offer(self, gpu, price):
        return Offer("toy-1", "toy", "1", gpu, 24, price, "Plain")

    def offers(self, vram_gb, terms):
        return [self.default_offer("RTX 4090", 0.3)]

    def create(self, order):
        raise OrderedError(order)


@pytest.fixture
def studio(desk, monkeypatch):
    monkeypatch.setitem(PROVIDERS, "toy", TOY)
    return desk.studio


def test_a_new_provider_is_searched_and_its_machine_gets_its_stop_requests(studio):
    with pytest.raises(LongbrushError, match=r"Vast\.ai or Toy Cloud.*cloud key toy"):
        find_offers(studio, need := GpuRequirement())
    studio.clouds.sign_in(TOY, "key")
    (choice,) = find_offers(studio, need)[0].choices
    launch = RentalLauncher.new(studio, RentalRequest(choice.offer, need.terms, Limits()))
    with pytest.raises(OrderedError) as caught:
        launch.run(report_nothing)
    terms = json.loads(base64.b32decode(caught.value.args[0].environment[TERMS]))
    assert (terms["provider"], terms["api"], terms["routes"]) == ("toy", TOY.api, ROUTES)


def test_a_new_providers_machines_are_not_trusted_unless_it_says_so(studio):
    assert TOY.is_community("Plain")
    for name, line in (("a", "ssh root@7.Boxes.toy.invalid"), ("b", "ssh root@ssh4.vast.ai")):
        studio.hosts.add(Host(name, line))
        with pytest.raises(LongbrushError, match="a stranger's machine"):
            check_controller(studio, name)


def test_an_unknown_provider_is_an_error(desk):
    clouds = desk.studio.clouds
    for use in (
        lambda: clouds.provider("toy", "key"),
        lambda: clouds.sign_in(TOY, "key"),
        lambda: routes_for("toy", TOY.api),
    ):
        with pytest.raises(LongbrushError, match=r"cannot rent from toy.*runpod or vast"):
            use()


@pytest.mark.parametrize(
    ("variables", "is_refused"),
    [
        ({}, False),
        ({"RUNPOD_POD_ID": "a", "RUNPOD_DC_ID": "EU-RO-1"}, False),
        ({"RUNPOD_POD_ID": "a"}, True),
        ({"VAST_CONTAINERLABEL": "C.1"}, True),
    ],
)
def test_a_community_machine_recognises_itself(monkeypatch, tmp_path, variables, is_refused):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(fleets, "variable", lambda name: variables.get(name, ""))
    problem = fleets._untrusted_host()
    assert bool(problem) == is_refused
    assert not problem or "on Vast.ai or in RunPod's Community Cloud, who" in problem.message

"""What only a CUDA card can show."""

import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.placement import Placement
from tests.support.engine import Artist
from tests.support.pictures import describe, difference
from tests.support.tiny import BUILDERS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_the_agent_finds_the_card_and_passes_its_own_test(desk):
    desk.env["LONGBRUSH_DEVICES"] = ""
    assert desk.ok("hosts", "setup", "local")["devices"][0]["id"].startswith("cuda")


@pytest.mark.parametrize("family", BUILDERS)
def test_half_precision_draws_nearly_the_cpus_picture(tiny, family):
    folder = tiny(family)
    assert difference(Artist(folder, "cuda:0").draw(), Artist(folder).draw()) < 4


@pytest.mark.parametrize("levels", [1, 2])
def test_offloading_draws_the_same_picture(monkeypatch, levels):
    resident, real = Artist(PRACTICE_FOLDER, "cuda:0").draw(), Placement.__init__

    def offloaded(self, *arguments):
        real(self, *arguments)
        for _ in range(levels):
            assert self.offload_more()

    monkeypatch.setattr(Placement, "__init__", offloaded)
    assert difference(Artist(PRACTICE_FOLDER, "cuda:0").draw(), resident) < 1


def test_really_running_out_shrinks_the_batch(monkeypatch):
    artist, big = Artist(PRACTICE_FOLDER, "cuda:0"), {"width": 512, "height": 512, "steps": 2}
    assert describe(artist.draw()) == "blue square on white"
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    artist.draw(**big)
    share = 1.2 * torch.cuda.max_memory_reserved() / torch.cuda.mem_get_info()[1]
    monkeypatch.setattr(Hardware, "free_bytes", lambda self: 1 << 40)
    torch.cuda.set_per_process_memory_fraction(share)
    try:
        assert len(list(artist.drawings(range(16), **big))) == 16
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert max(artist.batch_sizes()) < 16

import itertools

import pytest

from longbrush_agent.contract.fleet import MAX_SAMPLES, BulkReport
from longbrush_agent.fleet.bucket_layout import ChunkSplit
from tests.support.race import race


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("total", "shares", "lanes"), [(5003, 12, 12), (5003, 12, 3), (25, 8, 8)])
def test_preempted_lanes_finish_every_chunk_once(total, shares, lanes, seed):
    split = ChunkSplit(total, 10, shares)
    found = race(split, 1, preemptions_an_hour=20, cold_s=30, seed=seed, lanes=lanes)
    assert found.stored == dict.fromkeys(split.chunks, 1)
    assert found.preemptions or total < 100


def test_fast_lanes_help_slow_ones():
    found = race(ChunkSplit(20_000, 10, 10), 1, preemptions_an_hour=1e-9, cold_s=0)
    assert found.seconds < 1.03 * found.ideal_s


def test_a_long_runs_samples_stay_few_and_even():
    report = BulkReport()
    for report.drawn in range(20_000):
        report.add_sample(1000 + 10 * report.drawn)
    times = [sample.at for sample in report.samples]
    assert MAX_SAMPLES <= len(times) <= 2 * MAX_SAMPLES
    assert (times[0], report.samples[-1].drawn) == (1000, 19_999)
    assert max(b - a for a, b in itertools.pairwise(times)) < 200_000 / 40

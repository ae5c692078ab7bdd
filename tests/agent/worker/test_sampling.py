import diffusers
import numpy as np
import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES, resolve_sampler
from longbrush_agent.worker.engine.sampling import SOLVERS
from longbrush_agent.worker.engine.schedules import schedule_levels, to_sigmas
from tests.support.engine import Artist, stock, watch_passes
from tests.support.pictures import describe, difference

KARRAS = {"use_karras_sigmas": True}
SDE = {"algorithm_type": "sde-dpmsolver++", "use_exponential_sigmas": True}
TRAINED = np.geomspace(0.03, 14.6, 1000)


@pytest.mark.parametrize(
    ("sampler", "scheduler", "flags"),
    [
        ("Euler", "EulerDiscrete", {}),
        ("Euler Karras", "EulerDiscrete", KARRAS),
        ("Euler Simple", "EulerDiscrete", {"timestep_spacing": "trailing"}),
        ("Euler a", "EulerAncestralDiscrete", {}),
        ("Heun", "HeunDiscrete", {}),
        ("DPM++ 2M", "DPMSolverMultistep", KARRAS),
        ("DPM++ 2M SDE", "DPMSolverMultistep", SDE),
        ("DPM++ 2M SDE Heun", "DPMSolverMultistep", SDE | {"solver_type": "heun"}),
        ("DDIM", "DDIM", {"timestep_spacing": "leading", "clip_sample": False}),
        ("UniPC Karras", "UniPCMultistep", KARRAS),
    ],
)
def test_samplers_match_stock_diffusers(artist, sampler, scheduler, flags):
    ours = artist.draw(sampler=sampler, negative="red")
    assert (
        difference(
            ours, stock(PRACTICE_FOLDER, f"{scheduler}Scheduler", flags, negative_prompt="red")
        )
        < 1
    )


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "LCM"])
def test_a_solver_given_the_true_denoiser_draws_from_the_true_distribution(sampler):
    """For data of spread 0.7 about 2, the ideal denoiser is known exactly."""
    generator = torch.Generator().manual_seed(0)

    def noise():
        return torch.randn(20_000, generator=generator, dtype=torch.float64)

    sigmas = to_sigmas(schedule_levels("Karras", 60, TRAINED))
    guesses = list(
        SOLVERS[sampler](
            lambda x, s: 2 + (x - 2) * 0.49 / (0.49 + s * s), 2 + noise() * sigmas[0], sigmas, noise
        )
    )
    assert len(guesses) == 60
    assert float(guesses[-1].mean()) == pytest.approx(2, abs=0.02)
    first_order = sampler in ("Euler", "Euler a", "DDIM")
    assert float(guesses[-1].std()) == pytest.approx(0.7, abs=0.05 if first_order else 0.012)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_draws_the_prompt_and_the_same_alone_as_in_a_batch(artist, tiny, sampler):
    batch = [drawing.picture for drawing in artist.drawings(range(10, 13), sampler=sampler)]
    assert artist.batch_sizes() == [3]
    assert difference(batch[1], artist.draw(11, sampler=sampler)) < 0.1 < difference(*batch[1:])
    assert describe(batch[1]).startswith("blue")
    assert describe(artist.draw(sampler=sampler, steps=1))


@pytest.mark.parametrize("sampler", ["Heun", "LMS", "DPM2", "DPM++ 2M", "PLMS", "UniPC"])
def test_higher_order_solvers_follow_a_flow_models_path(tiny, sampler):
    artist = Artist(tiny("z_image"), cfg=1, steps=40)
    assert (
        difference(artist.draw(sampler=sampler), artist.draw())
        < difference(artist.draw(2), artist.draw()) / 4
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("steps", [1, 2, 20, 1000])
def test_schedules_fall_from_pure_noise(schedule, steps):
    sigmas = to_sigmas(schedule_levels(schedule, steps, TRAINED, "StableDiffusionSigmas"))
    assert (len(sigmas), sigmas) == (steps + 1, sorted(set(sigmas), reverse=True))
    assert sigmas[0] > 10 or (schedule, steps) == ("DDIM", 2)


def test_the_beta_schedule_has_the_beta_distributions_quantiles():
    levels = schedule_levels("Beta", 5, np.array([0.0, 1.0]))
    samples = np.random.default_rng(0).beta(0.6, 0.6, 400_000)
    assert levels == pytest.approx(np.quantile(samples, [1, 0.75, 0.5, 0.25, 0]), abs=0.004)


def test_euler_a_with_karras_is_really_karras(artist, monkeypatch):
    passes = watch_passes(monkeypatch)
    artist.draw(sampler="k_euler_a", schedule="karras")
    karras = diffusers.EulerDiscreteScheduler.from_pretrained(
        PRACTICE_FOLDER / "scheduler", **KARRAS
    )
    karras.set_timesteps(15)
    times = [float(each.time) for each in passes]
    assert times == pytest.approx(karras.timesteps.tolist(), abs=0.1)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("k_euler_a", ("Euler a", "Uniform")),
        ("euler_ancestral", ("Euler a", "Uniform")),
        ("EULER A  karras", ("Euler a", "Karras")),
        ("k_dpmpp_2m_ka", ("DPM++ 2M", "Karras")),
        ("k_dpm_2_a", ("DPM2 a", "Karras")),
        ("dpmpp_2m_sde_gpu", ("DPM++ 2M SDE", "Exponential")),
        ("k_dpmpp_2m_sde_heun_exp", ("DPM++ 2M SDE Heun", "Exponential")),
        ("dpmpp_sde_k", ("DPM++ SDE", "Karras")),
        ("DPM++ 2M SGM Uniform", ("DPM++ 2M", "SGM Uniform")),
        ("k_dpmpp_2s_a", ("DPM++ 2S a", "Karras")),
        ("uni_pc", ("UniPC", "Uniform")),
        ("ddim", ("DDIM", "DDIM")),
    ],
)
def test_names_and_aliases(typed, meant):
    assert resolve_sampler(typed) == (*meant, ())


@pytest.mark.parametrize("typed", ["DPM fast", "k_dpm_ad", "DPM adaptive", "Restart", "ddim_cfgpp"])
def test_a_substitute_is_announced(typed):
    choice = resolve_sampler(typed)
    assert f"{choice.sampler} takes its place" in choice.warnings[0]


def test_a_flow_model_keeps_its_own_schedule_unless_told():
    assert resolve_sampler("DPM++ 2M", flow=True).schedule == "Uniform"
    assert resolve_sampler("Euler", "ays", flow=True).warnings
    with pytest.raises(LongbrushError, match="no schedule"):
        resolve_sampler("Euler", "steep")

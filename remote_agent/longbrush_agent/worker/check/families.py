"""Draws each family's tiny model on the card, and compares the picture with the CPU's."""

from longbrush_agent.contract.bench import PROMPT
from longbrush_agent.contract.check import CheckResult
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.recipe import ModelRef, Recipe
from longbrush_agent.worker.check.context import TINY_SIDE, Context, difference, draw, manifest_of
from longbrush_agent.worker.check.tiny import BUILDERS, save_tiny
from longbrush_agent.worker.engine.device import Hardware
from longbrush_agent.worker.engine.engine import Engine

STEPS, CFG = 15, 3
HALF_PRECISION_LIMIT = 4  # of 255


def check_families(context: Context) -> None:
    for family in BUILDERS:
        with context.reporter.step(family_named(family).label):
            _check_family(context, family)


def _check_family(context: Context, family: str) -> None:
    label, hardware = family_named(family).label, context.hardware
    files = manifest_of(save_tiny(family, context.folder / "tiny" / family))
    model = ModelRef(label, family, files.sha256)
    recipes = [Recipe(model, PROMPT, "", TINY_SIDE, TINY_SIDE, STEPS, CFG, "Euler", "Uniform", 1)]
    reference = draw(Engine(Hardware.open("cpu")), recipes, [files]).first
    resident = draw(Engine(hardware), recipes, [files]).first
    against = "a second one" if hardware.device.type == "cpu" else "the CPU's"
    change = difference(resident, reference)
    context.reporter.send(_compared(label, against, change, HALF_PRECISION_LIMIT))


def _compared(name: str, against: str, change: float, limit: float) -> CheckResult:
    detail = f"Its picture differs from {against} by {change:.2f} of 255; the limit is {limit}."
    return CheckResult(
        name, "passed" if change < limit else "failed", detail, {"difference": change}
    )

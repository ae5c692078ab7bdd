"""The messages between a desktop and the agent's `bench` program, which takes one request.

It greets, answers pings and refuses as a daemon does, so an ordinary link carries them.
"""

from typing import Annotated

import msgspec

from longbrush_agent.contract.check import CheckEnded, CheckEvent, RunCheck
from longbrush_agent.contract.plan import Count, Job, Manifest
from longbrush_agent.contract.protocol import Hello, Message, Ping, Stop
from longbrush_agent.contract.recipe import ModelRef, Recipe

Positive = Annotated[float, msgspec.Meta(ge=1e-9, le=1e20)]
BUILT_FAMILIES = ("sd15", "sdxl")
PROMPT, NEGATIVE = "blue square on white", "blurry"
STEPS, CFG, LORA_WEIGHT = 15, 7.0, 0.35
SIDES = {"sd15": 512, "sdxl": 1024, "flux1": 1024}


def standard_recipe(model: ModelRef, side: int) -> Recipe:
    """The recipe of SaladCloud's public benchmark, before its LoRA is added."""
    return Recipe(model, PROMPT, NEGATIVE, side, side, STEPS, CFG, "Euler a", "Uniform", 1)


class Prepare(Message, frozen=True):
    """Make a LoRA for the model, and the model too if none is given. They stay in the host's store
    for as long as the link lasts."""

    family: str
    model: Manifest | None


class TimePeer(Message, frozen=True):
    """Draw the job with ComfyUI from this folder, or else with stock diffusers."""

    job: Job
    comfyui: str | None = None


class Note(Message, frozen=True):
    text: str


class Prepared(Message, frozen=True):
    model: Manifest
    lora: Manifest | None
    devices: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=64)]


class PeerTimed(Message, frozen=True):
    """Stock diffusers also gives its first picture, the arithmetic that a picture takes, and the
    device's speed at a large matrix product."""

    version: str
    seconds_per_picture: Positive
    peak_bytes: Count
    picture: bytes = b""
    picture_flop: Positive | None = None
    matrix_flops: Positive | None = None


ToBench = Hello | Ping | Stop | Prepare | TimePeer | RunCheck
FromBench = Note | Prepared | PeerTimed | CheckEvent | CheckEnded

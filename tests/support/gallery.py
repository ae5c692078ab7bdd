"""Pictures for the gallery: other tools' files, and drawn ones that need no worker."""

import io
import os
import zlib
from datetime import datetime

from msgspec.structs import replace
from PIL import Image, PngImagePlugin

from longbrush_agent.contract.plan import BulkPlan
from tests.support.models import job


def png_bytes(text=None, size=(48, 64)):
    chunks, file = PngImagePlugin.PngInfo(), io.BytesIO()
    if text:
        chunks.add_text("parameters", text)
    colour = zlib.crc32((text or "").encode()).to_bytes(4)[:3]
    Image.new("RGB", size, tuple(colour)).save(file, "PNG", pnginfo=chunks)
    return file.getvalue()


def foreign(path, prompt, seed=1, model="dream", steps=20, made="2025-03-14 12:00", **options):
    """A picture as A1111 saves it."""
    settings = f"Steps: {steps}, Sampler: Euler a, CFG scale: 7, Seed: {seed}, Model: {model}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(png_bytes(f"{prompt}\nNegative prompt: blurry\n{settings}", **options))
    os.utime(path, (when := datetime.fromisoformat(made).timestamp(), when))
    return path


def drawn(library, count=1, **recipe):
    """Pictures filed as a job's results are."""
    made = job(count)
    made = replace(made, plan=replace(made.plan, recipe=replace(made.plan.recipe, **recipe)))
    return _file_results(library, made)


def drawn_in_bulk(library, count):
    made = job(count)
    plan = BulkPlan(made.plan.recipe, count, "0" * 64, "Bulk")
    return _file_results(library, replace(made, plan=plan), plan.recipe, host="")


def _file_results(library, made, recipe=None, host="local"):
    stored = library.jobs.add(made, host)
    for index in range(made.plan.count):
        data = png_bytes(f"{stored.id} {index}", (64, 64))
        library.images.add(stored, index, "image/png", data, recipe=recipe)
    return library.images.of_job(stored.id)

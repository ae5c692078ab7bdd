"""A user's own files, written again while the engine has them."""

import os
import shutil
from pathlib import Path

import pytest

from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request
from longbrush_agent.contract import unchanged
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.engine.extensions import loras
from tests.support.loras import lora_bytes, write_lora
from tests.support.models import UNET, VAE, practice_copy


def job_for(artist, prompt="red square", model="practice", **options):
    """As the daemon hands it to a worker."""
    job = draft_job(artist.library, Request(prompt, model=model, steps=2, **options)).job
    return job.with_local_paths(
        lambda file: file.local, lambda file: Path(file.local).stat().st_mtime_ns
    )


def draw(artist, job, watch=lambda moment: None):
    return [each.picture for each in artist.engine.draw([job.recipe_at(0)], job.manifests, watch)]


def spoil(path):
    """In place, and at the same size."""
    later_ns = path.stat().st_mtime_ns + 10**9
    with path.open("r+b") as file:
        file.seek(-path.stat().st_size // 2, os.SEEK_END)
        file.write(bytes(path.stat().st_size // 4))
    os.utime(path, ns=(later_ns, later_ns))


def test_a_model_that_changes_during_a_picture_gives_none(artist, tmp_path, monkeypatch):
    job = job_for(artist, model=str(folder := practice_copy(tmp_path / "mine")))
    with monkeypatch.context() as patch:
        patch.delattr(unchanged, "hash_file")  # a file with the right time is not read for this
        assert draw(artist, job)
    with pytest.raises(LongbrushError, match="has changed since the job was made"):
        draw(artist, job, lambda moment: moment.step and spoil(folder / UNET))
    assert artist.engine.runner is None


def test_a_merged_lora_outlasts_its_file_but_one_that_changes_in_reading_is_refused(
    artist, tmp_path, monkeypatch
):
    artist.add(path := write_lora(tmp_path / "ink.safetensors"))
    job = job_for(artist, "red square <lora:ink:1>", seed=1)
    first = draw(artist, job)
    path.write_bytes(lora_bytes(seed=2))
    assert draw(artist, job) == first

    def retrained_meanwhile(*arguments, real=loras.match_lora):
        matched = real(*arguments)
        spoil(path)
        return matched

    monkeypatch.setattr(loras, "match_lora", retrained_meanwhile)
    with pytest.raises(LongbrushError, match="has changed since the job was made"):
        draw(artist, job_for(artist, "red square <lora:ink:1>"))


def test_a_copy_of_a_vae_is_not_drawn_from_the_first_files_mapping(artist, tmp_path):
    folder = practice_copy(tmp_path / "mine")
    paths = [tmp_path / name / "soft.safetensors" for name in "ab"]
    for path in paths:
        path.parent.mkdir()
        shutil.copy(folder / VAE, path)
    first = draw(artist, job := job_for(artist, vae=str(paths[0]), seed=1))
    spoil(paths[0])
    moved = job.with_local_paths(lambda file: file.local.replace(str(paths[0]), str(paths[1])))
    assert draw(artist, moved) == first

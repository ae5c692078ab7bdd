"""Opening libraries that earlier releases wrote."""

import contextlib
import json
import sqlite3
from pathlib import Path

from longbrush.core.library.db.schema import MIGRATIONS
from longbrush_agent.contract.progress import ProgressReporter
from tests.support.models import job
from tests.support.split import hollow

VAE = {"decoder.conv_in.weight": (8, 16, 3, 3), "decoder.conv_out.weight": (3, 8, 3, 3)}
QWEN = ("embed_tokens", "layers.0.self_attn.q_norm", "norm")


def test_version_1_opens_whole_and_a_rescan_finds_its_encoders(desk, tmp_path):
    folder = tmp_path / "models"
    hollow(folder / "vae" / "ae.safetensors", VAE)
    hollow(folder / "text_encoders" / "qwen.safetensors", {f"model.{n}.weight": (8,) for n in QWEN})
    rows = Path(__file__).with_name("library_version_1.sql").read_text("utf-8")
    vae, stored = str(folder / "vae/ae.safetensors"), "MODELS/vae/ae.safetensors"
    rows = rows.replace(f'"{stored}"', json.dumps(vae)).replace(stored, vae)
    desk.home.root.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(desk.home.database)) as old:
        old.executescript(";\n".join([*MIGRATIONS[0], "PRAGMA user_version = 1"]))
        old.executescript(rows.replace("MODELS", str(folder)))

    library = desk.studio.library
    assert library.database.query("PRAGMA user_version")[0][0] == len(MIGRATIONS) > 1
    assert (desk.home.root / "backups" / "format-1.sqlite").exists()
    (picture,) = library.images.of_job(library.jobs.find("a53e").id)
    assert (picture.recipe.prompt, picture.recipe.encoders) == ("red circle on white", ())
    assert (library.models.find("ae").info.notes, library.models.find("ae").stamp) == ("mine", "")

    (fresh,) = library.models.folders.rescan(ProgressReporter()).fresh
    vae = library.models.find("ae")
    assert fresh.label == "Qwen3 text encoder"
    assert (vae.families, vae.info.notes) == (("flux1", "z_image"), "mine")


def test_version_2_keeps_its_jobs_and_then_tells_which_have_changed(desk):
    rows = Path(__file__).with_name("library_version_1.sql").read_text("utf-8")
    desk.home.root.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(desk.home.database)) as old:
        old.executescript(";\n".join([*MIGRATIONS[0], *MIGRATIONS[1], "PRAGMA user_version = 2"]))
        old.executescript(rows)
        before = old.execute("SELECT * FROM jobs").fetchall()

    jobs, database = desk.studio.library.jobs, desk.studio.library.database
    assert (desk.home.root / "backups" / "format-2.sqlite").exists()
    assert [tuple(row)[: len(before[0])] for row in database.query("SELECT * FROM jobs")] == before
    assert jobs.changed_since(revision := jobs.revision()) == []
    jobs.add_warnings(kept := jobs.find("a53e"), ["changed"])
    added = jobs.add(job(1), "local")
    assert [each.id for each in jobs.changed_since(revision)] == [kept.id, added.id]
    assert jobs.changed_since(jobs.revision() - 1) == [added]

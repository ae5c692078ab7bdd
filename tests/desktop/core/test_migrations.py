"""Opening libraries that earlier releases wrote."""

import contextlib
import sqlite3
from pathlib import Path

from longbrush.core.library.folders import Watch
from longbrush.core.library.schema import MIGRATIONS
from tests.support.split import hollow

VAE = {"decoder.conv_in.weight": (8, 16, 3, 3), "decoder.conv_out.weight": (3, 8, 3, 3)}
QWEN = ("embed_tokens", "layers.0.self_attn.q_norm", "norm")


def test_version_1_opens_whole_and_a_rescan_finds_its_encoders(desk, tmp_path):
    folder = tmp_path / "models"
    hollow(folder / "vae" / "ae.safetensors", VAE)
    hollow(folder / "text_encoders" / "qwen.safetensors", {f"model.{n}.weight": (8,) for n in QWEN})
    rows = Path(__file__).with_name("library_version_1.sql").read_text("utf-8")
    rows = rows.replace("MODELS/vae/ae.safetensors", (folder / "vae/ae.safetensors").as_posix())
    desk.home.root.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(desk.home.database)) as old:
        old.executescript(";\n".join([*MIGRATIONS[0], "PRAGMA user_version = 1"]))
        old.executescript(rows.replace("MODELS", folder.as_posix()))

    library = desk.studio.library
    assert library.database.query("PRAGMA user_version")[0][0] == len(MIGRATIONS) > 1
    assert (desk.home.root / "backups" / "format-1.sqlite").exists()
    (picture,) = library.images.of_job(library.jobs.find("a53e").id)
    assert (picture.recipe.prompt, picture.recipe.encoders) == ("red circle on white", ())
    assert (library.models.find("ae").about.notes, library.models.find("ae").stamp) == ("mine", "")

    (fresh,) = library.models.folders.rescan(Watch()).fresh
    vae = library.models.find("ae")
    assert fresh.label == "Qwen3 text encoder"
    assert (vae.families, vae.about.notes) == (("flux1", "z_image"), "mine")

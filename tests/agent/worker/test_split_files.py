"""Drawing from a lone network, with text encoders and a VAE from the library."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from longbrush.core.recipes.request import Axis
from longbrush_agent.contract.families import family_named
from tests.support.engine import Artist
from tests.support.originals import configs_only, save, single_file_tensors
from tests.support.pictures import difference
from tests.support.split import FILE_NAMES, as_llama_cpp, comfy_folder, nudged
from tests.support.training import Lesson, concept_folder, draft_of

QUICK = {"steps": 2, "cfg": 1, "guidance": None}


def split_artist(family, tiny, tmp_path):
    paths = comfy_folder(family, tiny(family), tmp_path / "models")
    config = str(configs_only(tiny(family), tmp_path / "config"))
    artist = Artist(paths[family_named(family).network], model_config=config, **QUICK)
    artist.add(tmp_path / "models")
    return artist, paths


def pixels(artist, **changes):
    return artist.draw(**changes).tobytes()


@pytest.mark.parametrize("family", ["flux1", "flux2_klein", "z_image"])
def test_a_lone_transformer_draws_as_its_folder_does(family, tiny, tmp_path):
    artist, _ = split_artist(family, tiny, tmp_path)
    assert pixels(artist) == pixels(Artist(tiny(family), **QUICK))
    recipe = artist.plan.recipe
    used = {each.component: each.name for each in recipe.encoders} | {"vae": recipe.vae.name}
    assert (used, artist.warnings) == (FILE_NAMES[family], [])


def test_a_lone_unet_draws_as_its_folder_does(tiny, tmp_path):
    paths = comfy_folder("sdxl", tiny("sdxl"), tmp_path / "models")
    whole = single_file_tensors("sdxl", tiny("sdxl"))
    # At this size only the text encoders' names show the family, so one of them stays inside.
    kept = {n: t for n, t in whole.items() if n.startswith(("model.", "conditioner.embedders.0"))}
    save(paths["unet"], kept)
    config = str(configs_only(tiny("sdxl"), tmp_path / "config"))
    artist = Artist(paths["unet"], model_config=config, **QUICK)
    artist.add(tmp_path / "models")
    assert pixels(artist) == pixels(Artist(tiny("sdxl"), **QUICK))
    recipe = artist.plan.recipe
    assert ([each.name for each in recipe.encoders], recipe.vae.name) == (["clip_g"], "sdxl_vae")


def test_sd3s_optional_t5_is_used_once_the_library_has_it(tiny, tmp_path):
    paths = comfy_folder("sd3", tiny("sd3"), tmp_path / "models")
    whole = single_file_tensors("sd3", tiny("sd3"))
    model = save(tmp_path / "clips.safetensors", {n: whole[n] for n in whole if "t5xxl" not in n})
    config = str(configs_only(tiny("sd3"), tmp_path / "config"))
    artist, right = (
        Artist(model, model_config=config, **QUICK),
        pixels(Artist(tiny("sd3"), **QUICK)),
    )
    assert pixels(artist) != right
    assert "has no T5" in artist.warnings[0]
    artist.add(paths["text_encoder_3"])
    assert (pixels(artist), artist.warnings) == (right, [])


@pytest.mark.parametrize("form", ["folder", "all in one"])
def test_a_chosen_encoder_takes_the_place_of_the_models_own(form, tiny, tmp_path):
    paths = comfy_folder("flux1", tiny("flux1"), tmp_path / "models")
    tuned = nudged(paths["text_encoder"], tmp_path / "tuned.safetensors")
    reference = shutil.copytree(tiny("flux1"), tmp_path / "reference")
    shutil.copyfile(tuned, reference / "text_encoder" / "model.safetensors")
    artist = Artist(tiny("flux1"), **QUICK)
    if form == "all in one":
        model = save(tmp_path / "one.safetensors", single_file_tensors("flux1", tiny("flux1")))
        config = str(configs_only(tiny("flux1"), tmp_path / "config"))
        artist = Artist(model, model_config=config, **QUICK)
    artist.add(tuned)
    own = pixels(artist)
    assert artist.plan.recipe.encoders == ()
    assert pixels(artist, encoders=("tuned",)) == pixels(Artist(reference, **QUICK)) != own
    cells = artist.drawings(axes=(Axis("encoder", ("none", "tuned")),))
    assert [cell.picture.tobytes() == own for cell in cells] == [True, False]


@pytest.mark.parametrize(
    ("family", "component", "architecture"),
    [("flux1", "text_encoder_2", "t5encoder"), ("flux2_klein", "text_encoder", "qwen3")],
)
def test_a_gguf_encoder_under_llama_cpps_names(family, component, architecture, tiny, tmp_path):
    artist, paths = split_artist(family, tiny, tmp_path)
    tensors = dict(sorted(load_file(paths[component]).items(), reverse=True))
    held = as_llama_cpp(packed := tmp_path / "packed.gguf", tensors, architecture)
    plain = save(tmp_path / "plain.safetensors", {n: t.clone() for n, t in held.items()})
    other = nudged(plain, tmp_path / "other.safetensors")
    right, *pictures = (artist.draw(encoders=(str(each),)) for each in (plain, packed, other))
    close, far = (difference(right, each) for each in pictures)
    assert close < far / 20


@pytest.mark.parametrize("scaled", [False, True])
def test_a_t5_in_fp8_as_comfyui_publishes_it(scaled, tiny, tmp_path):
    artist, paths = split_artist("flux1", tiny, tmp_path)
    fp8, held = torch.float8_e4m3fn, load_file(paths["text_encoder_2"])
    tensors = {"scaled_fp8": torch.zeros(0, dtype=fp8)} if scaled else {}
    for name, tensor in list(held.items()):
        is_linear = tensor.dim() == 2 and ".block." in name and "relative" not in name
        if scaled and is_linear:
            tensors[name.replace(".weight", ".scale_weight")] = torch.tensor(0.25)
            tensors[name] = (tensor * 4).to(fp8)
            held[name] = tensors[name].float() / 4
        else:
            tensors[name] = tensor if scaled else tensor.to(fp8)
            held[name] = tensors[name].float().clone()
    small = save(tmp_path / "t5xxl_fp8_e4m3fn.safetensors", tensors)
    plain = save(tmp_path / "plain.safetensors", held)
    assert pixels(artist, encoders=(str(small),)) == pixels(artist, encoders=(str(plain),))


def test_what_a_clip_file_holds_beside_its_encoder_changes_nothing(tiny, tmp_path):
    artist, paths = split_artist("flux1", tiny, tmp_path)
    config = json.loads((tiny("flux1") / "text_encoder" / "config.json").read_text())
    tensors = load_file(paths["text_encoder"]) | {
        "text_projection.weight": torch.randn(32, 32),
        "text_model.embeddings.position_ids": torch.arange(config["max_position_embeddings"])[None],
        "logit_scale": torch.tensor(4.6),
    }
    fuller = save(tmp_path / "fuller.safetensors", tensors)
    assert pixels(artist, encoders=(str(fuller),)) == pixels(artist, encoders=("clip_l",))


def test_a_lora_is_trained_with_the_chosen_encoder(tiny, tmp_path):
    artist, paths = split_artist("z_image", tiny, tmp_path)
    artist.draw()  # which has its config remembered
    tuned = nudged(paths["text_encoder"], tmp_path / "tuned.safetensors")
    pictures, learned = concept_folder(tmp_path / "pictures", 2), []
    for number, encoders in enumerate([(), (str(tuned),)]):
        wishes = {"steps": 2, "batch": 1, "checkpoints": 1, "samples": (), "encoders": encoders}
        job = draft_of(artist.library, "z_image", pictures, **wishes).job
        (folder := tmp_path / f"run{number}").mkdir()
        learned.append(load_file(Lesson(artist, job, folder).teach()))
    assert [each.name for each in job.plan.recipe.encoders] == ["tuned"]
    assert any(not torch.equal(tensor, learned[1][name]) for name, tensor in learned[0].items())

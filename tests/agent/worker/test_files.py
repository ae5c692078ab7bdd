"""Single files, quantised files, VAEs and embeddings."""

import diffusers
import gguf
import numpy as np
import pytest
import torch

from longbrush.core.home import PRACTICE_FOLDER
from longbrush.core.library.models.known import CheckpointOverrides
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.loading import component_loader
from longbrush_agent.worker.loading.packed import PackedLinear
from tests.support.engine import Artist, pipeline, stock
from tests.support.models import VAE, edit_weights, practice_copy
from tests.support.originals import configs_only, save, single_file_tensors, with_real_names
from tests.support.pictures import describe, difference
from tests.support.tiny import BUILDERS

FLOWS = ["sd3", "flux1", "flux2_klein", "z_image"]
ZERO_SNR = {
    "prediction_type": "v_prediction",
    "rescale_betas_zero_snr": True,
    "timestep_spacing": "trailing",
}


@pytest.fixture(scope="module")
def practice_tensors():
    return single_file_tensors("sd15", PRACTICE_FOLDER)


@pytest.fixture
def practice_config(tmp_path):
    return str(configs_only(PRACTICE_FOLDER, tmp_path / "config"))


@pytest.mark.parametrize("family", BUILDERS)
def test_a_single_file_draws_as_its_folder_does(tiny, tmp_path, family):
    file = save(tmp_path / "one.safetensors", single_file_tensors(family, tiny(family)))
    artist = Artist(
        file, steps=2, model_config=str(configs_only(tiny(family), tmp_path / "config"))
    )
    assert difference(artist.draw(), Artist(tiny(family), steps=2).draw()) == 0
    assert artist.plan.recipe.model.family == family


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_a_checkpoint_with_published_names_matches_stock(tmp_path, family):
    tensors, config = with_real_names(family, tmp_path)
    file = save(tmp_path / "real.safetensors", tensors)
    kind = (
        diffusers.StableDiffusionXLPipeline
        if family == "sdxl"
        else diffusers.StableDiffusionPipeline
    )
    theirs = kind.from_single_file(
        file, config=str(config), local_files_only=True, torch_dtype=torch.float32
    )
    artist = Artist(file, steps=3, model_config=str(config))
    assert difference(artist.draw(), stock(theirs, num_inference_steps=3)) < 0.02
    if family == "sdxl":  # some leave out the layer that SDXL never reads
        unread = (
            "0.transformer.text_model.encoder.layers.11.",
            "0.transformer.text_model.final_layer",
        )
        lean = save(
            tmp_path / "lean.safetensors",
            {n: t for n, t in tensors.items() if not any(u in n for u in unread)},
        )
        assert difference(artist.draw(model=str(lean)), artist.draw()) == 0


def test_v_prediction_and_zero_snr_stay_on_whatever_the_sampler(tiny, tmp_path):
    marks = {"v_pred": torch.zeros(0), "ztsnr": torch.zeros(0)}
    file = save(tmp_path / "noob.safetensors", single_file_tensors("sdxl", tiny("sdxl")) | marks)
    artist = Artist(file, steps=5, model_config=str(tiny("sdxl")))
    for sampler, scheduler in (
        ("Euler", "EulerDiscrete"),
        ("Euler a", "EulerAncestralDiscrete"),
        ("Euler", "EulerDiscrete"),
    ):
        expected = stock(tiny("sdxl"), f"{scheduler}Scheduler", ZERO_SNR, num_inference_steps=5)
        assert difference(artist.draw(sampler=sampler), expected) < 0.05
    artist.library.models.set_overrides(artist.add(file), CheckpointOverrides(prediction="epsilon"))
    assert difference(artist.draw(), stock(tiny("sdxl"), num_inference_steps=5)) < 0.02


def test_sdxl_reads_the_penultimate_layer_at_clip_skip_1_and_2(tiny, artist):
    large = Artist(tiny("sdxl"), steps=2)
    assert difference(large.draw(), large.draw(clip_skip=2)) == 0
    pipe = pipeline(PRACTICE_FOLDER)
    ids = pipe.tokenizer(
        ["blue square on white", ""], padding="max_length", return_tensors="pt"
    ).input_ids
    with torch.no_grad():
        states = pipe.text_encoder.final_layer_norm(
            pipe.text_encoder(ids, output_hidden_states=True).hidden_states[-2]
        )
    expected = stock(pipe, prompt=None, prompt_embeds=states[:1], negative_prompt_embeds=states[1:])
    assert (
        difference(artist.draw(clip_skip=2), expected) < 0.05 < difference(artist.draw(), expected)
    )
    with pytest.raises(LongbrushError, match="only 2 text layers"):
        artist.draw(clip_skip=3)


def test_a_merge_with_dead_lora_tensors_draws_as_in_other_programs(
    tmp_path, practice_tensors, practice_config, artist
):
    dead = {"lora_te_text_model_encoder_layers_0_mlp_fc1.lora_up.weight": torch.ones(64, 4)}
    merge = save(tmp_path / "merge.safetensors", practice_tensors | dead)
    assert difference(Artist(merge, model_config=practice_config).draw(), artist.draw()) == 0


def test_a_pickle_loads_only_as_weights(tmp_path, practice_tensors, practice_config):
    torch.save({"state_dict": practice_tensors, "best": np.float64(0.1)}, tmp_path / "old.ckpt")
    artist = Artist(tmp_path / "old.ckpt", model_config=practice_config)
    assert describe(artist.draw()) == "blue square on white"

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"state_dict": practice_tensors, "extra": Touch()}, tmp_path / "bad.ckpt")
    with pytest.raises(LongbrushError, match="pickle that asks to run code"):
        artist.draw(model=str(tmp_path / "bad.ckpt"))
    assert not (tmp_path / "touched").exists()


def test_a_separate_vae_replaces_or_completes_a_checkpoints(
    tmp_path, practice_tensors, practice_config, artist
):
    prefix = "first_stage_model."
    vae = {n.removeprefix(prefix): t for n, t in practice_tensors.items() if n.startswith(prefix)}
    bare = save(
        tmp_path / "bare.safetensors",
        {n: t for n, t in practice_tensors.items() if prefix not in n},
    )
    usual, single = artist.draw(), {"model": str(bare), "model_config": practice_config}
    with pytest.raises(LongbrushError, match="has no VAE of its own"):
        artist.draw(**single)
    assert (
        difference(
            artist.draw(**single, vae=str(save(tmp_path / "ft.vae.safetensors", vae))), usual
        )
        == 0
    )
    assert difference(artist.draw(model=str(bare), model_config=str(PRACTICE_FOLDER)), usual) == 0
    assert "no VAE of its own" in artist.warnings[0]

    (tmp_path / "ft.vae.safetensors").rename(tmp_path / "bare.vae.safetensors")
    assert (difference(artist.draw(**single), usual), artist.plan.recipe.vae.name) == (0, "bare")

    bright = practice_copy(tmp_path / "bright")
    edit_weights(bright / VAE, lambda tensors: tensors["decoder.conv_out.bias"].add_(0.3))
    assert difference(artist.draw(vae=str(bright / "vae")), usual) > 10
    assert difference(artist.draw(), usual) == 0
    wide = save(
        tmp_path / "wide.safetensors", vae | {"decoder.conv_in.weight": torch.zeros(32, 16, 3, 3)}
    )
    with pytest.raises(LongbrushError, match="The VAE wide has 16 channels"):
        artist.draw(vae=str(wide))


def deepened(tiny, family, path):
    """With a copy of the last block of its deepest stack."""
    tensors = single_file_tensors(family, tiny(family), only_network=True)
    tensors |= {
        n.replace("blocks.1.", "blocks.2."): t.clone()
        for n, t in tensors.items()
        if "blocks.1." in n
    }
    return Artist(save(path, tensors), steps=1, model_config=str(tiny(family)))


def test_a_config_with_fewer_blocks_than_the_file_is_refused(tiny, tmp_path):
    artist = deepened(tiny, "flux2_klein", tmp_path / "deep.safetensors")
    with pytest.raises(LongbrushError, match="its config has no place for"):
        artist.draw()
    with pytest.raises(LongbrushError, match=r"is FLUX\.2 klein, but the config .* is for SDXL"):
        artist.draw(model_config=str(tiny("sdxl")))


def test_flux_has_as_many_blocks_as_its_file(tiny, tmp_path):
    artist = deepened(tiny, "flux1", tmp_path / "deep.safetensors")
    assert difference(artist.draw(), Artist(tiny("flux1"), steps=1).draw()) > 0
    assert len(artist.model.network.single_transformer_blocks) == 3


@pytest.mark.parametrize(
    "stray",
    [
        "model.diffusion_model.label_emb.0.0.weight",
        "first_stage_model.encoder.down.0.block.7.conv1.weight",
        "cond_stage_model.transformer.text_model.encoder.layers.7.mlp.fc1.weight",
    ],
)
def test_a_layer_that_only_another_config_has_is_refused_in_any_component(
    tmp_path, practice_tensors, practice_config, stray
):
    file = save(tmp_path / "x.safetensors", practice_tensors | {stray: torch.ones(2, 2)})
    with pytest.raises(LongbrushError, match="1 tensors that its config has no place for"):
        Artist(file, model_config=practice_config).draw()


def test_what_published_checkpoints_carry_besides_their_weights_is_passed_over(
    tmp_path, practice_tensors, practice_config
):
    spare = (
        *("alphas_cumprod", "model_ema.decay", "model_ema.diffusion_modelout0weight"),
        *("first_stage_model.loss.logvar", "first_stage_model.model_ema.num_updates"),
        *("cond_stage_model.logit_scale", "cond_stage_model.transformer.text_projection.weight"),
        "cond_stage_model.transformer.text_model.embeddings.position_ids",
    )
    file = save(tmp_path / "x.safetensors", practice_tensors | {n: torch.ones(1) for n in spare})
    assert describe(Artist(file, model_config=practice_config).draw()) == "blue square on white"


def is_matrix(name, tensor):
    return tensor.dim() == 2 and name.endswith(".weight") and tensor.shape[1] % 32 == 0


def as_fp8(path, tensors, scale_name):
    """Save them, and return what they are worth once rounded."""
    stored, worth = dict(tensors), dict(tensors)
    for name, tensor in tensors.items():
        if is_matrix(name, tensor):
            scale = tensor.abs().max() / 448 if scale_name else torch.ones(())
            stored[name] = (tensor / scale).to(torch.float8_e4m3fn)
            worth[name] = stored[name].float() * scale
            if scale_name:
                stored[name.removesuffix("weight") + scale_name] = scale
    save(path, {f"model.diffusion_model.{name}": tensor for name, tensor in stored.items()})
    return worth


def as_gguf(path, tensors, kind):
    writer, worth, kind = (
        gguf.GGUFWriter(path, "flux"),
        dict(tensors),
        gguf.GGMLQuantizationType[kind],
    )
    for name, tensor in tensors.items():
        if is_matrix(name, tensor):
            packed = gguf.quantize(tensor.numpy(), kind)
            worth[name] = torch.from_numpy(np.array(gguf.dequantize(packed, kind)))
            writer.add_tensor(name, packed, raw_dtype=kind)
        else:
            writer.add_tensor(name, tensor.numpy())
    finish_gguf(writer)
    return worth


def finish_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("family", FLOWS)
@pytest.mark.parametrize(
    ("write", "how"),
    [
        (as_fp8, None),
        (as_fp8, "scale_weight"),
        (as_fp8, "weight_scale"),
        (as_gguf, "Q8_0"),
        (as_gguf, "Q4_0"),
        (as_gguf, "BF16"),
    ],
)
def test_a_quantised_transformer_is_worth_its_rounded_weights(
    tiny, tmp_path, monkeypatch, family, write, how
):
    file = tmp_path / ("small.gguf" if write is as_gguf else "small.safetensors")
    worth = write(file, single_file_tensors(family, tiny(family), only_network=True), how)
    usual = {"steps": 2, "cfg": 1, "model_config": str(tiny(family))}
    expected = Artist(save(tmp_path / "worth.safetensors", worth), **usual).draw()
    for share in (0.5, 0):  # with room to unpack it, and without
        monkeypatch.setattr(component_loader, "UNPACKED_SHARE", share)
        artist = Artist(file, **usual)
        assert difference(artist.draw(), expected) < 0.05
        packed = any(isinstance(module, PackedLinear) for module in artist.model.network.modules())
        assert packed == (share == 0 and how != "BF16")


def test_a_lora_on_packed_weights_acts_and_is_undone(tiny, tmp_path, monkeypatch):
    file, tensors = (
        tmp_path / "small.gguf",
        single_file_tensors("flux1", tiny("flux1"), only_network=True),
    )
    as_gguf(file, tensors, "Q4_0")
    monkeypatch.setattr(component_loader, "UNPACKED_SHARE", 0)
    artist = Artist(file, steps=1, model_config=str(tiny("flux1")))
    up, down, layer = (
        torch.randn(96, 2) * 0.05,
        torch.randn(2, 32) * 0.05,
        "lora_unet_double_blocks_0_img_attn_qkv",
    )
    artist.add(
        save(
            tmp_path / "faint.safetensors",
            {f"{layer}.lora_up.weight": up, f"{layer}.lora_down.weight": down},
        )
    )
    artist.draw()
    before, key = artist.weights(), artist.model.network.transformer_blocks[0].attn.to_k
    start = key.weight
    artist.draw(prompt="<lora:faint:1>")
    change = (up @ down)[32:64]  # a fraction of one step of Q4's grid
    assert (key.weight - start - change).norm() < 0.2 * change.norm()
    artist.draw()
    assert all(torch.equal(tensor, before[name]) for name, tensor in artist.weights().items())


def token_vectors(encoder, tokenizer, words):
    ids = tokenizer(words, add_special_tokens=False).input_ids
    return encoder.get_input_embeddings().weight[ids].detach().clone()


@pytest.mark.parametrize("form", ["a1111", "safetensors", "diffusers"])
def test_an_embedding_stands_for_its_vectors_in_either_prompt(artist, tmp_path, form):
    pipe = pipeline(PRACTICE_FOLDER)
    vectors = token_vectors(pipe.text_encoder, pipe.tokenizer, "green triangle")
    if form == "safetensors":
        save(tmp_path / "e" / "Moss_v2.safetensors", {"emb_params": vectors})
    else:
        (tmp_path / "e").mkdir()
        content = {
            "string_to_param": {"*": torch.nn.Parameter(vectors)},
            "string_to_token": {"*": torch.tensor(265)},
            "name": "x",
        }
        torch.save(
            content if form == "a1111" else {"<moss>": vectors}, tmp_path / "e" / "Moss_v2.pt"
        )
    artist.add(tmp_path / "e")
    for where in ("prompt", "negative"):
        assert (
            difference(
                artist.draw(**{where: "(moss_V2:1.2) on black"}),
                artist.draw(**{where: "(green triangle:1.2) on black"}),
            )
            == 0
        )


def test_an_sdxl_embedding_reaches_both_encoders_and_a_misfit_is_said(tiny, tmp_path, artist):
    pipe = pipeline(tiny("sdxl"))
    both = {"clip_l": pipe.text_encoder, "clip_g": pipe.text_encoder_2}
    file = save(
        tmp_path / "softlight.safetensors",
        {k: token_vectors(e, pipe.tokenizer, "red circle") for k, e in both.items()},
    )
    large = Artist(tiny("sdxl"), steps=2)
    large.add(file)
    assert (
        difference(large.draw(prompt="(softlight:1.2)"), large.draw(prompt="(red circle:1.2)")) == 0
    )
    artist.add(file)
    artist.add(save(tmp_path / "wide.safetensors", {"emb_params": torch.ones(1, 768)}))
    artist.draw(prompt="softlight, wide, embedding:absent", steps=1)
    assert [
        name
        for name in ("softlight", "wide", "absent")
        if f" {name} " not in " ".join(artist.warnings)
    ] == []


def test_a_gguf_whose_tensors_were_regrouped(tmp_path, practice_tensors, practice_config):
    writer = gguf.GGUFWriter(tmp_path / "sd.gguf", "sd1")
    for name, tensor in practice_tensors.items():
        if tensor.dim() > 1 and tensor.numel() % 256 == 0 and name.startswith("model."):
            writer.add_array(f"comfy.gguf.orig_shape.{name}", list(tensor.shape))
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(
                name, gguf.quantize(tensor.numpy().reshape(-1, 256), kind), raw_dtype=kind
            )
        else:
            writer.add_tensor(name, tensor.numpy())
    finish_gguf(writer)
    assert (
        describe(Artist(tmp_path / "sd.gguf", model_config=practice_config).draw())
        == "blue square on white"
    )


def test_an_exclamation_mark_is_not_taken_for_padding(tiny):
    artist, seen = Artist(tiny("sd2"), steps=1, cfg=1), []
    artist.draw()
    artist.model.text_encoders["te1"].register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0][0])
    )
    artist.draw(prompt="red!")
    assert seen[0][:3].tolist() == pipeline(PRACTICE_FOLDER).tokenizer("red!").input_ids[:3]


def test_a_guess_at_v_prediction_is_announced_and_choices_move_with_the_file(tiny, tmp_path):
    file = save(tmp_path / "mixVPred.safetensors", single_file_tensors("sdxl", tiny("sdxl")))
    artist = Artist("mixVPred", steps=1, model_config=str(tiny("sdxl")))
    artist.add(file)
    artist.draw()
    assert (artist.plan.recipe.model.prediction, "from its name" in artist.warnings[0]) == (
        "v",
        True,
    )
    artist.library.models.set_overrides(artist.add(file), CheckpointOverrides(prediction="epsilon"))
    (tmp_path / "moved").mkdir()
    artist.add(file.rename(tmp_path / "moved" / file.name))
    artist.draw()
    assert (artist.plan.recipe.model.prediction, artist.warnings) == ("epsilon", [])

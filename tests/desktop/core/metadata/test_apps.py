"""Draw Things, Easy Diffusion, RuinedFooocus, TensorArt, and ComfyUI's save nodes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.library.metadata.generation import LoraUse
from longbrush.core.library.metadata.read import read_parameters, read_picture
from longbrush.core.library.metadata.unsupported import unsupported_settings
from longbrush.core.library.pictures.export import FORMATS, export_picture
from tests.support.metadata import commented, graph, node, png, text_chunk, xmp

DRAW_THINGS = {
    "c": "a red <kite>",
    "uc": "blurry",
    "seed": 42,
    "steps": 20,
    "scale": 7,
    "sampler": "Euler Ancestral",
    "size": "512x768",
    "model": "practice",
    "strength": 1,
    "seed_mode": "Scale Alike",
    "mask_blur": 1.5,
    "clip_skip": 2,
    "lora": [{"model": "ink", "weight": 0.5}, {"model": "moss", "weight": 1}],
    "v2": {"width": 512},
}
DESCRIPTION = (
    "a red <kite>\n-blurry\nSteps: 20, Sampler: Euler Ancestral, Guidance Scale: 7.0, Seed: 42, "
    "Size: 512x768, Model: practice, Strength: 1.0, Seed Mode: Scale Alike, CLIP Skip: 2, "
    "LoRA 1 Model: ink, LoRA 1 Weight: 0.5, LoRA 2 Model: moss, LoRA 2 Weight: 1.0"
)
EASY = {
    "prompt": "a red <kite>",
    "negative_prompt": "blurry",
    "seed": 42,
    "use_stable_diffusion_model": "practice",
    "clip_skip": True,
    "use_controlnet_model": None,
    "control_alpha": 1,
    "use_vae_model": "",
    "sampler_name": "euler_a",
    "width": 512,
    "height": 768,
    "num_inference_steps": 20,
    "guidance_scale": 7.0,
    "use_lora_model": ["ink", "moss"],
    "lora_alpha": [0.5, 1],
    "tiling": None,
}
EASY_TEXT = (
    "Prompt: a red <kite>\nNegative Prompt: blurry\nSeed: 42\nStable Diffusion model: practice\n"
    "Clip Skip: True\nSampler: euler_a\nWidth: 512\nHeight: 768\nSteps: 20\nGuidance Scale: 7.0\n"
    "LoRA model: ink, moss\nLoRA Strength: 0.5, 1\nUse Upscaling: None"
)
RUINED = {
    "Prompt": "a red <kite>",
    "Negative": "blurry",
    "steps": 20,
    "cfg": 7,
    "width": 512,
    "height": 768,
    "seed": 42,
    "sampler_name": "euler_ancestral",
    "base_model_name": "practice",
    "loras": [[None, "0.5 - ink"], ["None", "1.0 - moss"], ["", "1.0 - None"]],
    "start_step": 0,
    "denoise": None,
    "clip_skip": 2,
    "software": "RuinedFooocus",
}
UNWIRED = (
    "unknown\nNegative prompt: unknown\nSteps: 20, Sampler: euler_simple, CFG Scale: 8.0, Seed: 0, "
    "Size: 512x512, Model hash: 0123456789, Model: first in the list, Version: ComfyUI"
)


def in_xmp(**properties):
    return png(text_chunk("XML:com.adobe.xmp", xmp(**properties).decode()))


PICTURES = {
    "Draw Things": in_xmp(dc_description=DESCRIPTION, exif_UserComment=json.dumps(DRAW_THINGS)),
    "Draw Things, its description": in_xmp(dc_description=DESCRIPTION),
    "Draw Things, a comment": png(Comment=DRAW_THINGS),
    "Draw Things, EXIF": commented("jpeg", json.dumps(DRAW_THINGS)),
    "Easy Diffusion": png(**{key: str(value) for key, value in EASY.items()}),
    "Easy Diffusion, labels": png(**dict(line.split(": ") for line in EASY_TEXT.split("\n"))),
    "Easy Diffusion, EXIF": commented("webp", json.dumps(EASY)),
    "RuinedFooocus": png(parameters=RUINED),
}


def summary(facts):
    return facts.prompt, facts.negative_prompt, facts.seed, facts.steps, facts.cfg, facts.size


@pytest.mark.parametrize("layout", PICTURES)
def test_each_layout_gives_every_value(read, layout):
    facts = read(PICTURES[layout])
    assert summary(facts) == ("a red <kite>", "blurry", 42, 20, 7, (512, 768))
    assert (facts.tool, facts.model, facts.clip_skip) == (layout.split(",")[0], "practice", 2)
    assert facts.loras == (LoraUse("ink", 0.5), LoraUse("moss", 1))
    assert (facts.sampler[:5].lower(), facts.warnings) == ("euler", ())
    assert facts.settings.keys() <= {"RNG"}


@pytest.mark.parametrize("layout", ["Draw Things", "Easy Diffusion", "RuinedFooocus"])
@pytest.mark.parametrize("kind", FORMATS)
def test_an_export_keeps_the_values(saved, tmp_path, layout, kind):
    source = saved(PICTURES[layout])
    before, after = read_picture(source), read_picture(export_picture(source, tmp_path, kind, True))
    assert (summary(after)[1:], after.tool, after.loras) == (
        summary(before)[1:],
        layout,
        before.loras,
    )


def test_easy_diffusions_text_file_and_its_fewest_chunks(read):
    assert summary(read_parameters(EASY_TEXT)) == summary(read(PICTURES["Easy Diffusion"]))
    facts = read(png(prompt="{a|b} kite", seed="0", num_inference_steps="25"))
    assert (facts.prompt, facts.seed, facts.steps) == ("{a|b} kite", 0, 25)


def test_draw_things_first_pass_noise_and_doubtful_prompts(read):
    hires = {"hires_fix": True, "first_stage_size": "256x384", "second_stage_strength": 0.7}
    facts = read(png(Comment=DRAW_THINGS | hires))
    second_pass, noise = unsupported_settings(facts, facts.settings)
    assert (facts.size, "second pass" in second_pass, "own way" in noise) == (
        (256, 384),
        True,
        True,
    )
    facts = read(in_xmp(dc_description=DESCRIPTION.replace("-blurry", "-in wind\n-blurry")))
    assert (facts.prompt, facts.negative_prompt, facts.seed) == (None, None, 42)
    assert "several lines" in facts.warnings[0]


def test_tensorarts_model_has_its_own_name_and_hash(read):
    beside = json.dumps({"baseModel": {"modelFileName": "ink", "hash": "A5F5"}}) + "\0"
    facts = read(png(prompt=graph(), generation_data=beside))
    assert (facts.model, facts.model_hash, facts.seed) == ("ink", "A5F5", 42)


@given(st.sampled_from([DRAW_THINGS, EASY, RUINED]), st.data())
def test_a_value_of_any_type_does_not_stop_the_reading(layout, data):
    odd = st.recursive(st.none() | st.booleans() | st.floats() | st.text("[1',a -"), st.lists)
    changed = layout | {data.draw(st.sampled_from(sorted(layout))): data.draw(odd)}
    assert read_parameters(json.dumps(changed)).tool


@pytest.mark.parametrize(
    "text",
    [UNWIRED, UNWIRED.removesuffix(", Version: ComfyUI"), UNWIRED.replace("unknown", "a kite")],
    ids=["unwired", "unsigned", "only the prompts wired"],
)
def test_the_graph_outranks_an_unwired_save_node(saved, tmp_path, text):
    source = saved(png(parameters=text, prompt=graph()))
    assert "disagrees" in read_picture(source).warnings[0]
    for path in (source, *(export_picture(source, tmp_path, kind, True) for kind in FORMATS)):
        facts = read_picture(path)
        assert summary(facts) == ("a red kite", "blurry", 42, 20, 7, (512, 768))
        assert (facts.model, facts.model_hash) == ("practice.safetensors", None)


def test_a_wired_save_node_keeps_what_only_it_knows(read):
    text = UNWIRED.replace("unknown", "an owl").replace("8.0, Seed: 0", "7, Seed: 42")
    facts = read(png(parameters=text, prompt=graph()))
    assert (facts.prompt, facts.model_hash, facts.warnings) == ("an owl", "0123456789", ())
    computed = graph(yes=node("CLIPTextEncode", text=("llm",)), llm=node("Imagine", seed=1))
    facts = read(png(parameters=UNWIRED.replace("unknown", "an owl"), prompt=computed))
    assert (facts.prompt, facts.seed) == ("an owl", 42)


def test_placeholders_with_no_graph_are_null_with_a_reason(read):
    facts = read(commented("jpeg", UNWIRED))
    assert (*summary(facts), facts.model) == (None,) * 7
    assert "connect" in facts.warnings[0]
    facts = read(commented("jpeg", UNWIRED.replace("unknown", "an owl", 1)))
    assert (facts.prompt, facts.negative_prompt) == ("an owl", None)
    assert "negative prompt" in facts.warnings[0]

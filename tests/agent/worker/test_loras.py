import json
import weakref
from functools import partial

import pytest
import torch
from peft import LoraConfig, get_peft_model

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.adapters.merger import LoraMerger
from longbrush_agent.worker.engine.extensions.loras import LoraExtension
from tests.support.engine import PROMPT, Artist, pipeline, stock
from tests.support.originals import in_original_names, naming_of, save
from tests.support.pictures import describe, difference
from tests.support.shared import shared_json

LINEAR = "down_blocks.0.attentions.0.transformer_blocks.0.attn2.to_k"  # 32 x 32
CONV = "down_blocks.1.resnets.0.conv1"  # 64 x 32 x 3 x 3
TEXT = "encoder.layers.0.mlp.fc1"  # 64 x 32
KOHYA = {LINEAR: "lora_unet_", CONV: "lora_unet_", TEXT: "lora_te_text_model_"}


def noise(*shape):
    return torch.randn(*shape) * 0.2


def kohya(layer, **tensors):
    name = KOHYA[layer] + layer.replace(".", "_")
    ending = {"up": "lora_up.weight", "down": "lora_down.weight", "mid": "lora_mid.weight"}
    return {f"{name}.{ending.get(role, role)}": torch.as_tensor(t) for role, t in tensors.items()}


def simple(layer=LINEAR, rows=32):
    return kohya(layer, up=noise(rows, 2), down=noise(2, 32))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def weight_changes(artist, folder, tensors, tag="<lora:ink:0.5>", metadata=None):
    """Draw with a LoRA, and give the change to each weight that has one."""
    artist.draw(steps=1)
    before = artist.weights()
    artist.add(save(folder / "ink.safetensors", tensors, metadata))
    artist.draw(steps=1, prompt=tag)
    moved = {
        name: t - before[name]
        for name, t in artist.weights().items()
        if not torch.equal(t, before[name])
    }
    return {name.split(".", 1)[1].removesuffix(".weight"): t for name, t in moved.items()}


@pytest.fixture
def changes(artist, tmp_path):
    return partial(weight_changes, artist, tmp_path)


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, change in expected.items():
        torch.testing.assert_close(
            found[name], change.reshape(found[name].shape), atol=2e-6, rtol=1e-4
        )


def test_rank_and_alpha_are_each_layers_own_and_the_text_encoder_counts(changes, artist):
    a, b, c, d, e, f = (
        noise(32, 2),
        noise(2, 32),
        noise(64, 8, 1, 1),
        noise(8, 32, 3, 3),
        noise(64, 4),
        noise(4, 32),
    )
    file = (
        kohya(LINEAR, up=a, down=b)
        | kohya(CONV, up=c, down=d, alpha=2.0)
        | kohya(TEXT, up=e, down=f, alpha=1.0)
    )
    expected = {
        LINEAR: a @ b * 0.5,
        CONV: c.flatten(1) @ d.flatten(1) * 0.5 / 4,
        TEXT: e @ f * 0.2 / 4,
    }
    assert_close(changes(file, "<lora:ink:0.2:0.5>"), expected)
    assert [(each.layers, each.layers_in_file) for each in artist.loras] == [(3, 3)]
    assert artist.warnings == []


def test_a_text_encoder_lora_alone_changes_the_picture(artist, tmp_path):
    artist.add(save(tmp_path / "ink.safetensors", simple(TEXT, 64)))
    assert difference(artist.draw(), artist.draw(prompt=f"{PROMPT} <lora:ink:1>")) > 0.1


def test_loha(changes):
    a, b, c, d = noise(64, 4), noise(4, 288), noise(64, 4), noise(4, 288)
    file = kohya(CONV, hada_w1_a=a, hada_w1_b=b, hada_w2_a=c, hada_w2_b=d, alpha=2.0)
    assert_close(changes(file), {CONV: (a @ b) * (c @ d) * 0.25})


def test_lokr_whole_and_split(changes):
    a, b, c, d, e = noise(4, 8), noise(16, 4, 3, 3), noise(4, 4), noise(8, 2), noise(2, 8)
    file = kohya(CONV, lokr_w1=a, lokr_w2=b, alpha=9.0) | kohya(
        LINEAR, lokr_w1=c, lokr_w2_a=d, lokr_w2_b=e, alpha=1.0
    )
    assert_close(
        changes(file),
        {CONV: torch.kron(a[:, :, None, None], b) * 0.5, LINEAR: torch.kron(c, d @ e) * 0.25},
    )


def test_tucker_is_the_three_convolutions_in_turn(changes):
    down, mid, up, x = noise(3, 32, 1, 1), noise(3, 3, 3, 3), noise(64, 3, 1, 1), noise(1, 32, 5, 5)
    change, conv = (
        changes(kohya(CONV, down=down, mid=mid, up=up), "<lora:ink:1>")[CONV],
        torch.nn.functional.conv2d,
    )
    torch.testing.assert_close(
        conv(x, change), conv(conv(conv(x, down), mid), up), atol=1e-5, rtol=1e-3
    )


@pytest.mark.parametrize(("shape", "over"), [((1, 32), 0), ((64, 1), 1)])
def test_dora_by_column_and_by_row(changes, artist, shape, over):
    artist.draw(steps=1)
    weight, up, down, magnitude = (
        artist.weights()[f"te1.{TEXT}.weight"],
        noise(64, 2),
        noise(2, 32),
        torch.rand(shape),
    )
    merged = weight + up @ down
    expected = (merged * magnitude / merged.norm(dim=over, keepdim=True) - weight) * 0.5
    assert_close(changes(kohya(TEXT, up=up, down=down, dora_scale=magnitude)), {TEXT: expected})


def test_whole_differences_and_a_rank_limit(changes):
    up, down, diff, bias = noise(32, 4), noise(4, 32), noise(64, 32), noise(64)
    file = kohya(LINEAR, up=up, down=down, alpha=2.0) | kohya(TEXT, diff=diff, diff_b=bias)
    expected = {LINEAR: up[:, :1] @ down[:1] / 2, TEXT: diff, f"{TEXT}.bias": bias}
    assert_close(changes(file, "<lora:ink:1:dyn=1>"), expected)


@pytest.mark.parametrize(
    "pattern",
    [
        f"unet.{LINEAR}.lora_{{AB}}.weight",
        f"base_model.model.{LINEAR}.lora_{{AB}}.default.weight",
        f"unet.{LINEAR}.lora.{{word}}.weight",
        f"{LINEAR.removesuffix('to_k')}processor.to_k_lora.{{word}}.weight",
        f"lycoris_{LINEAR.replace('.', '_')}.lora_{{word}}.weight",
        "lora_unet_input_blocks_1_1_transformer_blocks_0_attn2_to_k.lora_{word}.weight",
        "diffusion_model.input_blocks.1.1.transformer_blocks.0.attn2.to_k.lora_{word}.weight",
    ],
)
def test_every_layout_reaches_the_same_layer(changes, pattern):
    up, down = noise(32, 2).half(), noise(2, 32).half()
    file = {pattern.format(AB="B", word="up"): up, pattern.format(AB="A", word="down"): down}
    assert_close(changes(file), {LINEAR: up.float() @ down.float() * 0.5})


def test_alpha_in_a_diffusers_header(changes):
    up, down = noise(32, 2), noise(2, 32)
    file = {f"unet.{LINEAR}.lora_B.weight": up, f"unet.{LINEAR}.lora_A.weight": down}
    header = {"lora_adapter_metadata": json.dumps({"unet.r": 2, "unet.lora_alpha": 6})}
    assert_close(changes(file, metadata=header), {LINEAR: up @ down * 1.5})


@pytest.mark.parametrize(
    "options", [{"alpha_pattern": {"to_v": 1}}, {"use_rslora": True}, {"use_dora": True}]
)
def test_an_adapter_saved_by_peft_draws_as_peft_does(artist, tmp_path, options):
    pipe = pipeline(PRACTICE_FOLDER)
    adapted = get_peft_model(
        pipe.unet,
        LoraConfig(r=4, lora_alpha=8, target_modules=["to_k", "to_v", "conv1"], **options),
    )
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.03)
    adapted.save_pretrained(tmp_path / "my style")
    artist.add(tmp_path / "my style")
    expected = stock(pipe)
    assert (
        difference(artist.draw(prompt=f"{PROMPT} <lora:my style:1>"), expected)
        < 0.05
        < difference(artist.draw(), expected)
    )


@pytest.mark.parametrize(
    "family", ["sd15", "sd2", "sdxl", "sdxl_refiner", "sd3", "flux1", "flux2_klein", "z_image"]
)
def test_a_lora_in_the_makers_names_changes_every_layer_rightly(tiny, tmp_path, family):
    artist = Artist(tiny(family), steps=1)
    plain, network = artist.draw(), artist.model.network
    before, naming, file, expected = artist.weights(), naming_of(family, network), {}, {}
    for name, weight in in_original_names(network, naming).items():
        if weight.dim() > 1 and name.endswith(".weight"):
            up, down = noise(len(weight), 2), noise(2, *weight.shape[1:])
            layer = "lora_unet_" + name.removesuffix(".weight").replace(".", "_")
            file |= {f"{layer}.lora_up.weight": up, f"{layer}.lora_down.weight": down}
            expected[name] = weight + 0.25 * (up @ down.flatten(1)).view(weight.shape)
    artist.add(save(tmp_path / "all.safetensors", file))
    assert difference(artist.draw(prompt=f"{PROMPT} lora:all:0.25"), plain) > 0.5
    merged = in_original_names(network, naming)
    assert_close({name: merged[name] for name in expected}, expected)
    assert artist.loras[0].layers == len(expected)
    assert difference(artist.draw(), plain) == 0
    assert all(torch.equal(tensor, before[name]) for name, tensor in artist.weights().items())


def low_rank(layer, rows, columns=32, endings=("lora_up.weight", "lora_down.weight")):
    """A layer's tensors, and the change that they make."""
    up, down = noise(rows, 2), noise(2, columns)
    return {f"{layer}.{endings[0]}": up, f"{layer}.{endings[1]}": down}, up @ down


@pytest.mark.parametrize("split", ["qkv", "k"])
def test_a_layer_under_fused_and_split_names_is_changed_once(tiny, tmp_path, split):
    artist, start = Artist(tiny("z_image"), steps=1, cfg=1), "lora_unet__layers_0_attention"
    file, fused = low_rank(f"{start}_qkv", 96)
    expected = {f"to_{letter}": rows for letter, rows in zip("qkv", fused.chunk(3), strict=True)}
    file |= low_rank(f"{start}_out", 32)[0]
    for name in (*(f"to_{letter}" for letter in split), "to_out.0"):
        tensors, expected[name] = low_rank(f"{start}_{name.replace('.', '_')}", 32)
        file |= tensors
    found = weight_changes(artist, tmp_path, file, "<lora:ink:1>")
    assert_close(found, {f"layers.0.attention.{name}": each for name, each in expected.items()})
    assert "each layer is changed only once" in artist.warnings[0]
    assert artist.loras[0].layers == artist.loras[0].layers_in_file


def test_a_layer_in_two_layouts_does_not_take_the_others_alpha(changes):
    file, change = low_rank(f"diffusion_model.{LINEAR}", 32)
    assert_close(changes(file | simple() | kohya(LINEAR, alpha=64.0)), {LINEAR: change * 0.5})


def test_xlabs_single_blocks_change_attention_and_not_the_mlp_beside_it(tiny, tmp_path):
    start, endings = "single_blocks.1.processor", ("up.weight", "down.weight")
    qkv, fused = low_rank(f"{start}.qkv_lora", 96, 32, endings)
    proj, out = low_rank(f"{start}.proj_lora", 32, 160, endings)
    artist = Artist(tiny("flux1"), steps=1, cfg=1)
    expected = dict(zip(("attn.to_q", "attn.to_k", "attn.to_v"), fused.chunk(3), strict=True))
    assert_close(
        weight_changes(artist, tmp_path, qkv | proj, "<lora:ink:1>"),
        {f"single_transformer_blocks.1.{n}": t for n, t in (expected | {"proj_out": out}).items()},
    )
    assert artist.warnings == []


def test_a_lora_with_blocks_past_the_models_last_is_refused(tiny, tmp_path):
    first, second = (low_rank(f"diffusion_model.double_blocks.{n}.img_attn.proj", 32) for n in "01")
    with pytest.raises(LongbrushError, match=r"double_blocks_1_\w+ is past the model's last"):
        weight_changes(Artist(tiny("flux1"), steps=1), tmp_path, first[0] | second[0], "<lora:ink>")


def test_trained_norms_are_plain_differences(changes):
    norm, scale, shift = "down_blocks.1.resnets.0.norm1", noise(32), noise(32)
    name = f"lora_unet_{norm.replace('.', '_')}"
    found = changes({f"{name}.w_norm": scale, f"{name}.b_norm": shift})
    assert_close(found, {norm: scale * 0.5, f"{norm}.bias": shift * 0.5})


@pytest.mark.parametrize(
    ("family", "layer", "target"),
    [
        (
            "sdxl",
            "lora_te2_text_model_encoder_layers_0_mlp_fc1",
            "te2.text_model.encoder.layers.0.mlp.fc1",
        ),
        (
            "sd3",
            "text_encoder_3.encoder.block.0.layer.0.SelfAttention.q",
            "te3.encoder.block.0.layer.0.SelfAttention.q",
        ),
        (
            "flux1",
            "lora_te3_encoder_block_0_layer_0_SelfAttention_q",
            "te2.encoder.block.0.layer.0.SelfAttention.q",
        ),
        ("z_image", "text_encoder.model.layers.0.mlp.up_proj", "te1.layers.0.mlp.up_proj"),
    ],
)
def test_later_text_encoders(tiny, tmp_path, family, layer, target):
    artist = Artist(tiny(family), steps=1)
    artist.draw()
    before = artist.weights()[f"{target}.weight"]
    up, down = noise(len(before), 2), noise(2, before.shape[1])
    artist.add(
        save(
            tmp_path / "te.safetensors",
            {f"{layer}.lora_up.weight": up, f"{layer}.lora_down.weight": down},
        )
    )
    artist.draw(prompt="<lora:te:1>")
    torch.testing.assert_close(artist.weights()[f"{target}.weight"], before + up @ down)


def test_several_add_up_and_fifty_swaps_leave_nothing_behind(artist, tmp_path):
    files = {"a": simple() | simple(TEXT, 64), "b": simple()}
    for name, tensors in files.items():
        artist.add(save(tmp_path / f"{name}.safetensors", tensors))
    plain, before = artist.draw(steps=2), artist.weights()
    artist.draw(steps=1, prompt="<lora:a:1> <lora:b:-0.5>")
    products = [up @ down for up, down, *_ in (tensors.values() for tensors in files.values())]
    key = f"network.{LINEAR}.weight"
    torch.testing.assert_close(artist.weights()[key], before[key] + products[0] - 0.5 * products[1])
    copies = []
    for swap in range(50):
        artist.draw(steps=1, prompt=f"<lora:{'ab'[swap % 2]}:1>")
        extensions = artist.engine.runner.pipeline.extensions
        edits = next(each for each in extensions if isinstance(each, LoraExtension))._edits
        copies += [weakref.ref(each.change.tensors["up"]) for each in edits]
    del edits
    assert difference(artist.draw(steps=2), plain) == 0
    assert all(torch.equal(tensor, before[name]) for name, tensor in artist.weights().items())
    assert [copy for copy in copies if copy() is not None] == []


def test_a_bundled_embedding_lasts_as_long_as_its_lora(artist, tmp_path):
    pipe = pipeline(PRACTICE_FOLDER)
    vector = (
        pipe.text_encoder.get_input_embeddings()
        .weight[pipe.tokenizer.convert_tokens_to_ids(["green</w>"])]
        .detach()
    )
    artist.add(
        save(tmp_path / "ink.safetensors", simple() | {"bundle_emb.moss.string_to_param.*": vector})
    )
    plain = artist.draw(prompt="moss square on white")
    assert (
        describe(artist.draw(prompt="moss square on white <lora:ink:0.01>"))
        == "green square on white"
    )
    assert artist.warnings == []
    assert difference(artist.draw(prompt="moss square on white"), plain) == 0


@pytest.mark.parametrize(
    ("extra", "told"),
    [
        (
            {
                "lora_unet_nowhere.lora_up.weight": torch.ones(2, 2),
                "lora_unet_nowhere.lora_down.weight": torch.ones(2, 2),
            },
            "only in part: 1 of its 2 layers",
        ),
        ({"notes": torch.ones(1)}, "does not use, such as notes"),
    ],
)
def test_a_partial_match_is_a_warning(changes, artist, extra, told):
    assert changes(simple() | extra).keys() == {LINEAR}
    assert told in artist.warnings[0]


def test_a_lora_that_changes_nothing_says_so(changes, artist):
    assert changes(kohya(LINEAR, up=torch.zeros(32, 2), down=noise(2, 32))) == {}
    assert (artist.loras[0].layers, "changes nothing" in artist.warnings[0]) == (0, True)


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (
            lambda: kohya(TEXT, up=noise(64, 2), down=noise(2, 48)),
            "is 64x48, where the model's is 64x32",
        ),
        (lambda: kohya(TEXT, up=noise(64, 2), down=noise(3, 32)), "shapes do not fit"),
        (lambda: kohya(TEXT, up=noise(64, 2)), "lacks its down"),
        (lambda: kohya(TEXT, lokr_w1=noise(2, 2), lokr_w2=noise(2, 2)), "is 4x4"),
    ],
)
def test_a_wrong_shape_is_an_error_that_leaves_the_model_as_it_was(artist, tmp_path, bad, told):
    artist.add(save(tmp_path / "good.safetensors", simple()))
    artist.add(save(tmp_path / "bad.safetensors", simple() | bad()))
    good, before = artist.draw(steps=2, prompt="<lora:good:1>"), artist.weights()
    artist.moments.clear()
    with pytest.raises(LongbrushError, match=told):
        artist.draw(prompt="<lora:good:0.5> <lora:bad:1>")
    assert artist.batch_sizes() == []
    assert all(torch.equal(tensor, before[name]) for name, tensor in artist.weights().items())
    assert difference(artist.draw(steps=2, prompt="<lora:good:1>"), good) == 0


def test_a_failure_half_way_through_a_merge_is_rolled_back(artist, tmp_path, monkeypatch):
    artist.add(save(tmp_path / "ink.safetensors", simple() | simple(TEXT, 64)))
    artist.draw(steps=1)
    before, write, calls = artist.weights(), LoraMerger._write, []

    def fails_second(*arguments):
        write(*arguments)
        if calls.append(1) or len(calls) == 2:
            raise InterruptedError

    monkeypatch.setattr(LoraMerger, "_write", fails_second)
    with pytest.raises(InterruptedError):
        artist.draw(prompt="<lora:ink:1>")
    assert all(torch.equal(tensor, before[name]) for name, tensor in artist.weights().items())


def test_a_missing_lora_one_with_no_match_and_one_of_another_kind(artist, tmp_path):
    artist.add(
        save(
            tmp_path / "stray.safetensors",
            {f"lora_unet_x.lora_{w}.weight": noise(2, 2) for w in ("up", "down")},
        )
    )
    with pytest.raises(LongbrushError, match=r"strey is not in the library\. Did you mean stray"):
        artist.draw(prompt="<lora:strey:1>")
    with pytest.raises(LongbrushError, match="none of its 1 layers"):
        artist.draw(prompt="<lora:stray:1>")
    oft = save(tmp_path / "oft.safetensors", kohya(LINEAR, oft_blocks=noise(2, 4, 4)))
    assert "OFT kind" in artist.library.models.add(str(oft))[1][0]


def test_a_flux_lora_on_sd15_is_refused_before_anything_is_loaded(artist, tmp_path):
    names = shared_json("loras/flux_peft.json")["tensors"]
    artist.add(save(tmp_path / "film.safetensors", {name: torch.zeros(2, 2) for name in names}))
    with pytest.raises(
        LongbrushError, match=r"film is a LoRA for FLUX\.1, and practice is SD 1\.5"
    ):
        artist.draw(prompt="<lora:film:1>")
    assert artist.engine.runner is None


def test_files_with_one_name_are_told_apart_by_their_folder_or_announced(artist, tmp_path):
    people, styles = (
        artist.add(save(tmp_path / f / "ink.safetensors", simple())) for f in ("people", "styles")
    )
    artist.draw(steps=1, prompt="<lora:styles/ink:1>")
    assert (artist.plan.recipe.loras[0].sha256, artist.warnings) == (styles.files.sha256, [])
    artist.draw(steps=1, prompt="<lora:ink:1>")
    assert f"{people.source} is used" in artist.warnings[0]

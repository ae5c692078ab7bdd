"""Each quantised format against a reference quantiser: layer by layer, and through a picture."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.probe.header import GGUF_BLOCKS
from longbrush_agent.worker.loading import component_loader
from longbrush_agent.worker.loading.packed import PackedLinear
from longbrush_agent.worker.loading.tensors import open_shards, open_weights
from tests.support.card import Card
from tests.support.engine import Artist
from tests.support.originals import save, single_file_tensors
from tests.support.pictures import difference
from tests.support.quantisers import (
    convrot,
    fp8,
    mark,
    marks_in_header,
    mxfp8,
    nvfp4,
    quantise,
    sdnq,
)

# Each with the error that rounding leaves in a normally distributed weight.
QUANTISERS = {
    **{f"convrot {size}": (partial(convrot, group=size), 0.01) for size in (4, 16, 64, 256)},
    "convrot in params": (partial(convrot, nested=True), 0.01),
    "fp8": (fp8, 0.03),
    "fp8 e5m2": (partial(fp8, kind=torch.float8_e5m2), 0.06),
    "mxfp8": (mxfp8, 0.03),
    "nvfp4": (nvfp4, 0.11),
    "nvfp4 smoothed": (partial(nvfp4, smooth=True), 0.11),
    "sdnq": (sdnq, 0.01),
    "sdnq groups": (partial(sdnq, group=16), 0.01),
    "sdnq zero points": (partial(sdnq, group=16, unsigned=True), 0.01),
    "sdnq svd": (partial(sdnq, rank=4), 0.01),
    "sdnq transposed": (partial(sdnq, rank=4, unsigned=True, transposed=True), 0.01),
}
GGUF_KINDS = [gguf.GGMLQuantizationType(n) for n, (size, _) in GGUF_BLOCKS.items() if size > 1]
SDNQ = {"quant_method": "sdnq", "weights_dtype": "int8", "sdnq_version": "0.2.4"}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def layer_file(path, stored):
    return save(path, {f"layer.{end}": tensor for end, tensor in stored.items()})


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


class OnlyMeta(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        tensors = [each for each in (*arguments, result) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta for each in tensors), function
        assert "lift_fresh" not in str(function)
        return result


def check_packed(packed, worth):
    """Everything that the engine asks of a packed weight."""
    before = packed.copied_to("cpu")
    for dtype, limit in ((torch.float32, 1e-6), (torch.float16, 1e-3), (torch.bfloat16, 6e-3)):
        weight = before.unpack(dtype)
        assert (weight.dtype, weight.shape) == (dtype, worth.shape)
        assert error(weight, worth) < limit
    assert all(torch.equal(t, packed.tensors()[name]) for name, t in before.tensors().items())
    middle = packed.rows(40, len(worth) - 8).rows(100, 200)
    assert error(middle.unpack(torch.float32), worth[140:240]) < 1e-6
    assert middle.data.untyped_storage().data_ptr() == packed.data.untyped_storage().data_ptr()
    on_meta = packed.copied_to("meta")
    with OnlyMeta():
        assert on_meta.unpack(torch.bfloat16).shape == worth.shape
    with Card() as card:
        on_card = packed.copied_to("cuda:0")
        up, waits = card.up, card.waits.total()
        on_card.rows(8, 24).unpack(torch.float16)
        assert (card.up, card.waits.total()) == (up, waits)
    torch.compiler.reset()
    compiled = torch.compile(lambda: before.unpack(torch.float32), backend="eager", fullgraph=True)
    assert error(compiled(), worth) < 1e-6


@pytest.mark.parametrize("name", QUANTISERS)
def test_a_layer_is_worth_what_its_quantiser_says(tmp_path, name):
    quantiser, rounding = QUANTISERS[name]
    width = 512 if "convrot" in name else 160  # so that tiles of scales are padded both ways
    weight = torch.randn(288, width) * torch.rand(288, 1) * 0.02
    stored, worth = quantiser(weight)
    assert error(worth, weight) < rounding
    weights = open_weights(layer_file(tmp_path / "x", stored))
    assert list(weights) == ["layer.weight"]
    check_packed(weights["layer.weight"], worth)
    is_plain = name.startswith(("convrot", "fp8")) or name == "sdnq"
    assert weights["layer.weight"].is_row_scaled == is_plain


@pytest.mark.parametrize("kind", GGUF_KINDS, ids=lambda kind: kind.name)
def test_every_gguf_type_unpacks_as_its_makers_library_does(tmp_path, kind):
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (20_000, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(1)
    data = blocks[(largest > 0.01) & (largest < 100)][: 288 * 2].reshape(288, -1)
    writer = gguf.GGUFWriter(tmp_path / "x", "flux")
    writer.add_tensor("layer.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    worth = torch.from_numpy(gguf.dequantize(data, kind))
    assert worth.shape == (288, 2 * size)
    check_packed(open_weights(tmp_path / "x")["layer.weight"], worth)


@pytest.mark.parametrize("prefixes", [("", ""), ("model.diffusion_model.", ""), ("", "model.")])
def test_marks_in_the_header_are_found_under_either_prefix(tmp_path, prefixes):
    of_tensors, of_marks = prefixes
    stored, worth = quantise({f"{of_marks}a.weight": torch.randn(8, 64)}, convrot)
    tensors, metadata = marks_in_header(stored)
    tensors = {of_tensors + name.removeprefix(of_marks): each for name, each in tensors.items()}
    (packed,) = open_weights(save(tmp_path / "x", tensors, metadata)).values()
    assert error(packed.unpack(torch.float32), *worth.values()) < 1e-6


def test_convrot_defaults_to_groups_of_256_and_layers_share_their_matrix(tmp_path):
    stored, worth = quantise(
        {f"{name}.weight": torch.randn(8, 512) for name in "ab"}, partial(convrot, group=256)
    )
    stored["a.comfy_quant"] = mark(convrot=True, per_row=True, full_precision_matrix_mult=True)
    a, b = open_weights(save(tmp_path / "x", stored)).values()
    assert error(a.unpack(torch.float32), worth["a.weight"]) < 1e-6
    assert (a.rotation is b.rotation, a.full_precision, b.full_precision) == (True, True, False)


@pytest.mark.parametrize("length", [0, 2])
def test_the_older_scaled_fp8_layout(tmp_path, length):
    stored, worth = fp8(torch.randn(8, 32))
    wide = torch.randn(8, 32)
    tensors = {
        "scaled_fp8": torch.zeros(length).to(torch.float8_e4m3fn),
        **{"a.weight": stored["weight"], "a.scale_weight": stored["weight_scale"]},
        **{"b.weight": wide, "b.scale_weight": torch.tensor(2.0), "b.scale_input": torch.ones(())},
    }
    weights = open_weights(save(tmp_path / "x", tensors))
    assert weights.keys() == {"a.weight", "b.weight"}
    assert error(weights["a.weight"].unpack(torch.float32), worth) < 1e-6
    assert torch.equal(weights["b.weight"].unpack(torch.float32), wide * 2)
    assert weights["a.weight"].full_precision == (length == 2)


@pytest.mark.parametrize(
    ("shape", "options", "allowed"),
    [
        ((8, 96), {"rotation": 32, "rank": 2}, 256),
        ((8, 128), {"rotation": 64, "group": 32}, 64),
        ((8, 32, 3, 3), {"rotation": 16}, 16),
        ((8, 32, 3, 3), {"group": 8, "unsigned": True, "rank": 2}, 0),
    ],
)
def test_sdnq_shards_with_scales_apart_from_their_weights(tmp_path, shape, options, allowed):
    stored, worth = sdnq(torch.randn(shape), **options)
    first = layer_file(tmp_path / "1", {"weight": stored.pop("weight")})
    config = SDNQ | {"use_hadamard": bool(allowed), "hadamard_group_size": allowed}
    paths = [first, layer_file(tmp_path / "2", stored)]
    (packed,) = open_shards(paths, {"quantization_config": config}).values()
    assert error(packed.unpack(torch.float32), worth) < 1e-6


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
@pytest.mark.parametrize("name", ["convrot 16", "nvfp4", "mxfp8", "sdnq transposed"])
def test_weights_are_views_of_a_read_only_mapping(tmp_path, name):
    stored, _ = QUANTISERS[name][0](torch.randn(64, 64))
    weights = open_weights(layer_file(tmp_path / "mapped", stored | {"bias": torch.ones(64)}))
    line = rf"(\w+)-(\w+) (\S+) .*{re.escape(str(tmp_path))}/mapped"
    ((start, stop, rights),) = re.findall(line, Path("/proc/self/maps").read_text())
    assert rights == "r--s"
    packed = weights["layer.weight"]
    for tensor in (weights["layer.bias"], packed.data, packed.block_scale):
        assert tensor is None or int(start, 16) <= tensor.data_ptr() < int(stop, 16)


def test_a_pickle_is_read_and_refused_by_the_same_rules(tmp_path):
    stored, worth = quantise({"a.weight": torch.randn(8, 64)}, convrot)
    torch.save(stored, tmp_path / "x.pt")
    (packed,) = open_weights(tmp_path / "x.pt").values()
    assert error(packed.unpack(torch.float32), worth["a.weight"]) < 1e-6
    for bad, told in (
        (stored | {"a.comfy_quant": mark(format="convrot_w4a4")}, "convrot_w4a4"),
        ({"a.weight": stored["a.weight"]}, "no scale"),
    ):
        torch.save(bad, tmp_path / "bad.pt")
        with pytest.raises(LongbrushError, match=told):
            open_weights(tmp_path / "bad.pt")


@pytest.mark.parametrize(
    ("family", "name"),
    [
        *(("z_image", name) for name in ("convrot 16", "mxfp8", "nvfp4", "sdnq transposed")),
        *(("flux1", name) for name in ("convrot in params", "nvfp4 smoothed", "sdnq zero points")),
        ("flux2_klein", "mxfp8"),
    ],
)
def test_a_picture_is_that_of_the_rounded_weights(tiny, tmp_path, monkeypatch, family, name):
    tensors = single_file_tensors(family, tiny(family), only_network=True)
    stored, worth = quantise(tensors, QUANTISERS[name][0])
    file = save(tmp_path / "small.safetensors", stored)
    usual = {"steps": 2, "cfg": 1, "model_config": str(tiny(family))}
    expected = Artist(save(tmp_path / "worth.safetensors", worth), **usual).draw()
    for share in (0.5, 0):  # with room to unpack it, and without
        monkeypatch.setattr(component_loader, "UNPACKED_SHARE", share)
        artist = Artist(file, **usual)
        assert difference(artist.draw(), expected) < 0.05
        packed = any(isinstance(module, PackedLinear) for module in artist.model.network.modules())
        assert packed == (share == 0)


def test_an_sdnq_folder_draws_as_its_rounded_weights_do(tiny, tmp_path):
    small, rounded = (shutil.copytree(tiny("z_image"), tmp_path / name) for name in "ab")
    for component in ("transformer", "text_encoder"):
        (file,) = (small / component).glob("*.safetensors")
        stored, worth = quantise(load_file(file), partial(sdnq, rotation=16), multiple=16)
        save(rounded / component / file.name, worth)
        save(tmp_path / "new", stored).replace(file)
        config = small / component / "config.json"
        told = {"quantization_config": SDNQ | {"use_hadamard": True, "hadamard_group_size": 16}}
        config.write_text(json.dumps(json.loads(config.read_text()) | told))
    assert difference(Artist(small, steps=2).draw(), Artist(rounded, steps=2).draw()) < 0.05

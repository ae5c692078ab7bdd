"""The CUDA path on a simulated card: where weights go, what moves, and what is waited for."""

import gc
import shutil

import pytest
import torch
from diffusers import AutoencoderKL
from safetensors.torch import load_file

from longbrush.core.home import PRACTICE_FOLDER
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.worker.engine import model as model_module
from longbrush_agent.worker.engine import placement, streaming
from longbrush_agent.worker.engine.batch_runner import OFFLOADED, TILED
from longbrush_agent.worker.engine.placement import loaded_bytes
from longbrush_agent.worker.families.common.flow import FlowModel
from longbrush_agent.worker.loading import component_loader, sources
from longbrush_agent.worker.loading.sources import size_bytes
from longbrush_agent.worker.training.trainer import Trainer
from tests.agent.worker.test_files import as_gguf
from tests.support.card import Card, Steps
from tests.support.engine import PROMPT, Artist, lora_on_every_block
from tests.support.full_size import count_two_pictures, sparse_flux
from tests.support.models import UNET, edit_weights, practice_copy
from tests.support.originals import save, single_file_tensors
from tests.support.pictures import difference
from tests.support.tiny import BUILDERS
from tests.support.training import Lesson, concept_folder, draft_of

QUICK = {"steps": 3, "cfg": 1}


@pytest.fixture(autouse=True)
def _only_placement(monkeypatch):
    monkeypatch.setenv("LONGBRUSH_TUNING", "0")
    monkeypatch.setattr(streaming, "SLAB_BYTES", 1 << 20)


def on(card, model, **usual):
    artist = Artist(model, "cuda:0", **QUICK | usual)
    artist.moments = Steps(card)
    return artist


def placement_of(artist):
    return artist.engine.runner.pipeline.placement


def pretend_free(monkeypatch, artist, weight_bytes):
    """Leave the planner room for this many bytes of weights, and make pictures need none."""
    model = artist.model
    monkeypatch.setattr(type(model), "step_bytes", lambda self, size: 1)
    monkeypatch.setattr(type(model), "decode_bytes", lambda self, size: 1)
    monkeypatch.setattr(placement, "WEIGHTS_SHARE", 1)
    easels = artist.engine._runners

    def free_bytes(hardware):
        kits = [each.pipeline for each in easels.values()]
        held = loaded_bytes(n for kit in kits for n in (*kit.networks(), kit.model.vae))
        return weight_bytes - held

    monkeypatch.setattr(placement.Hardware, "free_bytes", free_bytes)


@pytest.mark.parametrize("family", BUILDERS)
def test_every_family_draws_the_same_resident_and_streamed(tiny, tmp_path, family):
    on_the_cpu = Artist(tiny(family), **QUICK)
    bare = on_the_cpu.draw()
    lora, prompt = lora_on_every_block(on_the_cpu.model, tmp_path), f"{PROMPT} <lora:ink:1>"
    on_the_cpu.add(lora)
    expected = on_the_cpu.draw(prompt=prompt)
    with Card(capability=(7, 5)) as card:  # in fp16, since bf16's noise would hide a LoRA
        artist = on(card, tiny(family), prompt=prompt)
        artist.add(lora)
        assert difference(artist.draw(), expected) < min(1, difference(bare, expected) / 4)
    with Card() as card:
        artist = on(card, tiny(family), prompt=prompt)
        assert difference(artist.draw(prompt=PROMPT), bare) < 2
        artist.add(lora)
        artist.moments.later.clear()
        resident = artist.draw()
        assert [(step.up, step.down, step.waits) for step in artist.moments.later] == [
            (0, 0, {})
        ] * 2
        up, plan = card.up, placement_of(artist)
        artist.draw(seed=2)
        assert card.up - up < 25_000  # noise and positions, and no weights

        while plan.offload_more():
            pass
        artist.engine.runner.pipeline._texts.clear()
        artist.moments.later.clear()
        assert difference(artist.draw(), resident) == 0
        assert OFFLOADED in artist.warnings
        assert [(step.down, step.waits) for step in artist.moments.later] == [(0, {})] * 2
        assert card.down < 3 * 64 * 64 * 3 + 60_000  # three pictures, and the previews' chart


@pytest.mark.parametrize("speed", ["exact", "fast"])
def test_a_card_that_is_a_little_too_small_streams_only_the_rest(monkeypatch, speed):
    with Card() as card:
        artist = on(card, PRACTICE_FOLDER, steps=8, speed=speed)
        expected, model = artist.draw(), artist.model
        whole = size_bytes(model.network)
        pretend_free(monkeypatch, artist, size_bytes(model.vae) + whole)
        artist.moments.later.clear()
        assert difference(artist.draw(), expected) == 0
        streamed = placement_of(artist).streamed_bytes
        assert 0 < streamed < 0.4 * whole
        assert (
            max(step.up for step in artist.moments.later[1:]) <= 1.05 * streamed
        )  # and a wrong guess
        assert loaded_bytes([model.vae]) == size_bytes(model.vae)


def test_a_new_prompt_streams_the_encoders_and_leaves_the_denoiser(tiny, monkeypatch):
    with Card() as card:
        artist = on(card, tiny("flux1"))
        expected = artist.draw(prompt="red circle")
        artist.engine.runner.pipeline._texts.clear()
        model, plan = artist.model, placement_of(artist)
        encoders = sum(map(size_bytes, model.text_encoders.values()))
        pretend_free(
            monkeypatch, artist, size_bytes(model.vae) + size_bytes(model.network) + encoders - 1
        )
        artist.draw()
        before = plan.uploaded_bytes
        artist.draw(seed=2)
        assert plan.uploaded_bytes == before
        assert difference(artist.draw(prompt="red circle"), expected) == 0
        assert 0 < plan.uploaded_bytes - before <= 2 * encoders  # whose file is in fp32
        assert (plan.streamed_bytes, OFFLOADED in artist.warnings) == (0, False)


def test_really_running_out_streams_and_a_smaller_picture_has_the_memory_back(monkeypatch):
    with Card() as card:
        artist = on(card, PRACTICE_FOLDER)
        small, large = artist.draw(), artist.draw(width=128, height=128)
        real = artist.model.predictor

        def greedy(texts, pictures, scene):
            if scene.size[0] > 64:  # more than the estimate, and more than is free
                spare = card.memory_bytes - card.held["card"]
                torch.empty(
                    spare + 1 - placement_of(artist).streamed_bytes,
                    dtype=torch.uint8,
                    device="cuda",
                )
            return real(texts, pictures, scene)

        monkeypatch.setattr(artist.model, "predictor", greedy)
        for _ in range(2):
            assert difference(artist.draw(width=128, height=128), large) == 0
            assert OFFLOADED in artist.warnings
            assert (difference(artist.draw(), small), artist.warnings) == (0, [])
        assert [moment.stage for moment in artist.moments].count("Loading the model") == 1


def test_running_out_while_loading_goes_on_to_stream(monkeypatch):
    with Card() as card:
        first = on(card, PRACTICE_FOLDER)
        expected, whole, real = first.draw(), size_bytes(first.model.network), sources.load_layer
        artist = on(card, PRACTICE_FOLDER)

        def load_layer(layer, move):
            if loaded_bytes([artist.model.network]) > 0.8 * whole:
                raise torch.OutOfMemoryError("CUDA out of memory")
            real(layer, move)

        monkeypatch.setattr(sources, "load_layer", load_layer)
        assert (difference(artist.draw(), expected), artist.warnings) == (0, [OFFLOADED])


def test_with_no_ram_to_pin_the_cpu_stays_one_copy_ahead(tiny, monkeypatch):
    monkeypatch.setattr(streaming, "free_ram_bytes", lambda: 0)
    with Card() as card:
        artist = on(card, tiny("flux1"))
        expected = artist.draw()
        while placement_of(artist).offload_more():
            pass
        assert difference(artist.draw(), expected) == 0
    waits = artist.moments.later[-1].waits
    assert {place.split(" at ")[0] for place in waits} == {"a copy"}
    assert waits.total() == len(placement.blocks_of(artist.model.network))


def test_a_decode_that_runs_out_evicts_the_encoders_and_then_uses_real_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "MAX_TILE_PX", 32)  # half of the VAE's own, as SDXL's 512 is
    real, sides = AutoencoderKL._decode, []

    with Card() as card:
        artist = on(card, PRACTICE_FOLDER)
        artist.draw()
        encoder = artist.model.text_encoders["te1"]

        def decode(vae, latents, **options):
            if is_too_much(vae):
                raise torch.OutOfMemoryError("CUDA out of memory")
            return real(vae, latents, **options)

        artist.moments = []
        monkeypatch.setattr(AutoencoderKL, "_decode", decode)
        artist.model.vae.decoder.register_forward_pre_hook(
            lambda _, x: sides.append(x[0].shape[-1])
        )

        def is_too_much(vae):
            return loaded_bytes([encoder]) == size_bytes(encoder)

        artist.draw()
        assert (artist.warnings, sides) == ([], [8])

        def is_too_much(vae):  # noqa: F811
            return not vae.use_tiling

        sides.clear()
        artist.draw()
        assert (artist.warnings, max(sides)) == ([TILED], 4)


def test_what_cannot_fit_is_refused_with_the_figure_before_anything_is_sent(monkeypatch):
    with Card(2_000_000) as card, pytest.raises(LongbrushError) as refusal:
        on(card, PRACTICE_FOLDER).draw(width=512, height=512)
    assert (
        "MB of the GPU's memory for a picture of about 512x512, and the machine has 2.0 MB"
        in str(refusal.value)
    )
    assert card.up == 0
    monkeypatch.setattr(placement, "ram_bytes", lambda: 3_000_000)
    with pytest.raises(LongbrushError, match=r"at least 4\.\d MB of RAM.* has 3\.0 MB"):
        Artist(PRACTICE_FOLDER).draw()


def another_practice_model(folder):
    """Another UNet, beside the very same text encoder's file."""
    practice_copy(folder)
    edit_weights(folder / UNET, lambda tensors: tensors["conv_out.bias"].add_(0.1))
    return folder


def test_a_second_model_stays_while_there_is_room(tmp_path, monkeypatch):
    others = [str(another_practice_model(tmp_path / name)) for name in "ab"]
    with Card() as card:
        artist = on(card, PRACTICE_FOLDER)
        first, one_model = artist.draw(), card.held["card"]
        second, up = artist.draw(model=others[0]), card.up
        assert difference(artist.draw(), first) == 0 < difference(first, second)
        assert difference(artist.draw(model=others[0]), second) == 0
        assert card.up - up < 20_000

        artist.draw(model=others[1])
        artist.moments.clear()  # whose previews hold their models
        gc.collect()
        assert card.held["card"] < 2.2 * one_model  # the first has gone
        pretend_free(monkeypatch, artist, int(1.2 * one_model))
        artist.draw(model=others[0])
        assert (card.held["card"] < 1.3 * one_model, artist.warnings) == (True, [])


def test_models_share_a_text_encoder_and_not_its_lora(tiny, tmp_path):
    folder = tiny("flux1")
    tensors = single_file_tensors("flux1", folder, only_network=True)
    one = save(tmp_path / "one.safetensors", tensors)
    two = save(tmp_path / "two.safetensors", {name: t * 1.05 for name, t in tensors.items()})
    layer = "lora_te3_encoder_block_0_layer_0_SelfAttention_v"
    factors = {"lora_up.weight": torch.ones(16, 1), "lora_down.weight": torch.eye(1, 32)}
    lora = save(tmp_path / "ink.safetensors", {f"{layer}.{k}": t for k, t in factors.items()})
    inked = f"{PROMPT} <lora:ink:1>"
    with Card() as card:
        alone = on(card, two, model_config=str(folder)).draw()
        artist = on(card, one, model_config=str(folder))
        artist.add(lora)
        bare, first, t5 = (
            artist.draw(),
            artist.draw(prompt=inked),
            artist.model.text_encoders["te2"],
        )
        assert difference(artist.draw(model=str(two)), alone) == 0
        assert artist.model.text_encoders["te2"] is t5
        model = artist.model  # whose files are in fp32
        own = size_bytes(model.network) + size_bytes(model.vae)
        assert placement_of(artist).uploaded_bytes <= 2 * own
        assert difference(artist.draw(prompt=inked), first) == 0 < difference(first, bare)


def test_files_that_change_on_the_disk_do_not_change_a_loaded_model(tmp_path):
    folder = practice_copy(tmp_path / "own")
    with Card() as card:
        artist = on(card, folder, prompt=f"{PROMPT} <lora:ink:1>")
        artist.draw(prompt=PROMPT)
        artist.add(lora := lora_on_every_block(artist.model, tmp_path))
        expected, kit = artist.draw(), artist.engine.runner.pipeline
        with lora.open("r+b") as file:  # as a trainer does, in place
            file.seek(lora.stat().st_size // 2)
            file.write(bytes(lora.stat().st_size // 2))
        weight = kit.model.network.mid_block.attentions[0].transformer_blocks[0].attn1.to_q
        merged = weight.weight.clone()
        sources.unload(weight)
        sources.load(weight, sources.mover(merged.device))
        assert torch.equal(weight.weight, merged)

        shutil.copyfile(PRACTICE_FOLDER / UNET, folder / UNET)
        artist.add(lora_on_every_block(artist.model, tmp_path))
        assert difference(artist.draw(), expected) == 0
        assert artist.engine.runner.pipeline is not kit


@pytest.mark.parametrize("kind", ["lora", "lokr", "dora"])
def test_a_lora_on_gguf_does_not_inflate_it(tiny, tmp_path, monkeypatch, kind):
    file = tmp_path / "small.gguf"
    worth = as_gguf(file, single_file_tensors("flux1", tiny("flux1"), only_network=True), "Q4_0")
    usual = {"model_config": str(tiny("flux1")), "prompt": f"{PROMPT} <lora:ink:1>"}
    dense = Artist(save(tmp_path / "worth.safetensors", worth), **QUICK | usual)
    bare = dense.draw(prompt=PROMPT)
    dense.add(lora := lora_on_every_block(dense.model, tmp_path, kind))
    expected = dense.draw()
    monkeypatch.setattr(component_loader, "UNPACKED_SHARE", 0)
    with Card(capability=(7, 5)) as card:  # fp16 is fine enough to show a small LoRA
        artist = on(card, file, **usual)
        artist.add(lora)
        first = artist.draw(prompt=PROMPT)
        size, up = size_bytes(artist.model.network), card.up
        assert difference(artist.draw(), expected) < min(2, difference(bare, expected) / 2)
        assert size_bytes(artist.model.network) == size
        assert card.up - up < 1.5 * lora.stat().st_size
        assert {(step.up, step.down, step.waits.total()) for step in artist.moments.later} == {
            (0, 0, 0)
        }
        assert difference(artist.draw(prompt=PROMPT), first) == 0


@pytest.mark.parametrize("family", ["sd3", "flux1", "flux2_klein", "z_image"])
def test_a_card_without_bf16_runs_transformers_in_fp16(tiny, family):
    with Card(capability=(7, 5)) as card:
        artist = on(card, tiny(family))
        artist.draw()
        assert isinstance(artist.model, FlowModel)
        assert artist.model.network.dtype == torch.float16
        assert any("runs in fp16" in warning for warning in artist.warnings)


def test_an_overflow_of_fp16_is_clamped(tiny, tmp_path):
    folder = shutil.copytree(tiny("z_image"), tmp_path / "loud")

    def overflow(tensors):
        for name in ("w1", "w3"):
            tensors[f"layers.0.feed_forward.{name}.weight"].mul_(300)

    edit_weights(folder / "transformer" / "diffusion_pytorch_model.safetensors", overflow)
    with Card(capability=(7, 5)) as card:
        artist, peaks = on(card, folder), []
        artist.draw()
        narrowing = artist.model.network.layers[0].feed_forward.w2
        narrowing.register_forward_pre_hook(lambda _, x: peaks.append(x[0].abs().max()))
        picture = artist.draw()
    assert max(peaks) == torch.finfo(torch.float16).max
    assert difference(picture, Artist(folder, **QUICK).draw()) < 4


@pytest.mark.parametrize(
    ("family", "method"),
    [*((name, "lora") for name in BUILDERS if name != "sdxl_refiner"), ("sdxl", "full")],
)
def test_a_training_step_sends_only_its_batch(tiny, tmp_path, monkeypatch, family, method):
    real, steps = Trainer.take_step, []

    def counted(trainer):
        up, waits = card.up, card.waits.copy()
        real(trainer)
        ours = [place for place in (card.waits - waits).elements() if "/trainer.py" not in place]
        steps.append((card.up - up, ours))

    monkeypatch.setattr(Trainer, "take_step", counted)
    folder, pictures = tiny(family), concept_folder(tmp_path / "in", 2)
    with Card() as card:
        artist = on(card, folder)
        wishes = {"steps": 2, "batch": 1, "checkpoints": 1, "samples": (), "method": method}
        draft = draft_of(artist.library, folder, pictures, checkpointing=True, **wishes)
        file = Lesson(artist, draft.job, tmp_path, "cuda:0").teach()
    assert artist.add(file).fits(family)
    sent, waits = steps[-1]
    assert (sent < 100_000, waits) == (True, [])


def test_a_whole_model_is_trained_dense_whatever_its_file_holds(tmp_path):
    def to_fp8(tensors):
        tensors |= {
            n: t.to(torch.float8_e4m3fn)
            for n, t in tensors.items()
            if ".to_q." in n or ".q_proj.w" in n
        }

    folder, pictures = practice_copy(tmp_path / "fp8"), concept_folder(tmp_path / "in", 2)
    for weights in (UNET, "text_encoder/model.safetensors"):
        edit_weights(folder / weights, to_fp8)
    with Card() as card:
        artist = on(card, folder)
        wishes = {"steps": 1, "batch": 1, "checkpoints": 1, "samples": (), "method": "full"}
        job = draft_of(artist.library, folder, pictures, **wishes).job
        names = load_file(Lesson(artist, job, tmp_path, "cuda:0").teach())
    assert {name.rpartition(".")[2] for name in names} == {"weight", "bias"}


@pytest.fixture(scope="module")
def flux(tmp_path_factory):
    return sparse_flux(tmp_path_factory.mktemp("flux"))


@pytest.mark.parametrize(("gib", "most_up"), [(12, 4e9), (16, 0), (24, 0)])
def test_full_size_flux_with_a_lora(flux, monkeypatch, gib, most_up):
    monkeypatch.setattr(streaming, "SLAB_BYTES", 512 << 20)
    counts = count_two_pictures(flux, gib)
    assert counts.drawing.loras[0].layers == 494
    assert counts.ram < 5e9  # of tensors, which leaves 3 GB of the 8 for PyTorch and CUDA
    assert counts.step_up <= most_up
    assert counts.second_picture_up <= 2 * most_up  # in its two steps
    assert (counts.step_down, counts.step_waits) == (0, 0)
    assert counts.down < 10e6  # the two pictures
    assert TILED not in counts.drawing.warnings

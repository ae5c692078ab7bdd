"""How near SDXL's benchmark picture is to this CPU's limit, from one block of each shape.

.venv/bin/python -m tests.benchmarks.cpu_limit

It uses one thread and the process's own CPU time, so other work disturbs it little. The text
encoders, and the small layers between blocks, are left out, and so is stock's unmerged LoRA.
"""

import copy
import math
import os
import time
from collections import Counter, defaultdict

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in a worker

import torch
from torch.utils.flop_counter import FlopCounterMode

from longbrush_agent.worker.bench.weights import empty_networks
from longbrush_agent.worker.engine.cpu_layers import tune_for_cpu

STEPS, LATENT_SIDE, ROUNDS = 15, 32, 5
KINDS = {
    "BasicTransformerBlock": "transformer blocks",
    "ResnetBlock2D": "resnets",
    "Upsample2D": "resampling",
    "Downsample2D": "resampling",
}


def distinct_blocks():
    """One block of each shape, with its kind and arguments, and how often a picture runs it."""
    networks, blocks, calls = empty_networks("sdxl"), {}, Counter()

    def watch(network, label, times):
        def note(block, arguments, options):
            kind = f"{label} {KINDS[type(block).__name__]}"
            key = kind, arguments[0].shape, *(each.shape for each in block.parameters())
            blocks.setdefault(key, (kind, block, arguments, options))
            calls[key] += times

        return [
            block.register_forward_pre_hook(note, with_kwargs=True)
            for block in network.modules()
            if type(block).__name__ in KINDS
        ]

    hooks = watch(networks["unet"], "UNet", STEPS) + watch(networks["vae"], "VAE", 1)
    with torch.device("meta"):
        latents = torch.empty(2, 4, LATENT_SIDE, LATENT_SIDE)
        added = {"text_embeds": torch.empty(2, 1280), "time_ids": torch.empty(2, 6)}
        networks["unet"](latents, 1, torch.empty(2, 77, 2048), added_cond_kwargs=added)
        networks["vae"].decode(latents[:1])
    for hook in hooks:
        hook.remove()
    return [(*blocks[key], count) for key, count in calls.items()]


def runner(block, arguments, options, memory_format):
    def filled(value):
        if not isinstance(value, torch.Tensor):
            return value
        layout = memory_format if value.dim() == 4 else torch.contiguous_format
        return torch.randn(value.shape).contiguous(memory_format=layout)

    arguments, options = [*map(filled, arguments)], {k: filled(v) for k, v in options.items()}
    return lambda: block(*arguments, **options)


def tuned_copy(block, options):
    """As the engine runs it: a text's keys and values are worked out once for all the steps."""
    block = copy.deepcopy(block).to(memory_format=torch.channels_last)
    tune_for_cpu(block)
    if hasattr(block, "attn2"):
        for layer in (block.attn2.to_k, block.attn2.to_v):
            kept = layer(torch.randn(options["encoder_hidden_states"].shape))
            layer.forward = lambda text, kept=kept: kept
    return block


def flop_of(run):
    """Products and convolutions, as they are written: a shortcut in them is not deducted."""

    def attention(query, key, *others, **options):
        return 4 * math.prod(query) * key[-2]

    uncounted = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
        run()
    return counter.get_total_flops()


def best_seconds(*runs):
    """They take turns, so that each meets the same disturbances."""
    best = [math.inf] * len(runs)
    for _ in range(ROUNDS):
        for at, run in enumerate(runs):
            started_at = time.process_time()
            run()
            best[at] = min(best[at], time.process_time() - started_at)
    return best


def peak_flops():
    matrix = torch.randn(2048, 2048)
    packed = matrix.to_mkldnn()
    linear = torch.nn.functional.linear
    return 2 * 2048**3 / min(best_seconds(lambda: matrix @ matrix, lambda: linear(packed, packed)))


@torch.no_grad()
def main():
    torch.set_num_threads(1)
    totals, peak = defaultdict(lambda: torch.zeros(3, dtype=torch.float64)), peak_flops()
    for kind, empty, arguments, options, count in distinct_blocks():
        block = copy.deepcopy(empty).to_empty(device="cpu")
        for weight in block.parameters():
            weight.uniform_(-0.02, 0.02)
        stock = runner(block, arguments, options, torch.contiguous_format)
        tuned = runner(tuned_copy(block, options), arguments, options, torch.channels_last)
        flop = flop_of(stock)
        if hasattr(block, "attn2"):  # the text's keys and values, after the first step
            text_flop = 4 * 2 * 77 * block.attn2.to_k.weight.numel()
            flop -= text_flop * (1 - 1 / STEPS)
        totals[kind] += count * torch.tensor([flop, *best_seconds(stock, tuned)]).double()
    peak, whole = max(peak, peak_flops()), sum(totals.values())
    print(f"The matrix peak of one thread: {peak / 1e9:.0f} GFLOPS")
    print(f"{'':24}  TFLOP  at peak, s  stock, s  tuned, s  share  speed-up")
    for kind, (flop, stock_s, tuned_s) in [*totals.items(), ("a picture", whole)]:
        print(
            f"{kind:24} {flop / 1e12:6.2f} {flop / peak:11.1f} {stock_s:9.1f} {tuned_s:9.1f} "
            f"{tuned_s / whole[2]:6.0%} {stock_s / tuned_s:9.2f}"
        )
    print(f"At the peak throughout, it would be {whole[1] * peak / whole[0]:.2f} times stock.")


if __name__ == "__main__":
    main()

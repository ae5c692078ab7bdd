"""Qwen3, a language model, as a text encoder. It ignores prompt weights."""

from typing import Any

import torch
from torch import Tensor
from transformers import Qwen2Tokenizer, Qwen3Model

from longbrush_agent.contract.prompt.emphasis import BREAK
from longbrush_agent.worker.engine.model import TextInput
from longbrush_agent.worker.loading.component_loader import ComponentLoader
from longbrush_agent.worker.loading.names import rules

MAX_TOKENS = 1024
LLAMA_CPP_NAMING = rules(  # that of GGUF files
    (r"^embed_tokens", "token_embd"),
    (r"^norm", "output_norm"),
    (r"^layers", "blk"),
    (r"self_attn\.o_proj", "attn_output"),
    (r"self_attn\.([qkv])(?:_proj)?", r"attn_\1"),
    (r"mlp\.(gate|up|down)_proj", r"ffn_\1"),
    (r"input_layernorm", "attn_norm"),
    (r"post_attention_layernorm", "ffn_norm"),
)


class Qwen:
    def __init__(self, parts: ComponentLoader, dtype: torch.dtype) -> None:
        self._parts = parts
        self._tokenizer = parts.tokenizer(Qwen2Tokenizer, "tokenizer")
        self.encoder: Any = parts.network(
            Qwen3Model, "text_encoder", dtype, lambda _: [LLAMA_CPP_NAMING]
        )

    def hidden_states(
        self, words: TextInput, thinking: bool, length: int = 0
    ) -> tuple[list[Tensor], tuple[str, ...]]:
        """Return every layer's hidden states, padded to `length`, and any warning."""
        text = "".join(" " if run == BREAK else run[0] for run in words.runs)
        chat = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinking,
        )
        whole = self._tokenizer(chat, verbose=False).input_ids
        ids, warnings = whole[:MAX_TOKENS], []
        if len(whole) > MAX_TOKENS:
            warnings.append(
                f"{self._parts.name} reads {MAX_TOKENS} tokens, so the prompt's last "
                f"{len(whole) - MAX_TOKENS} are left out."
            )
        padding = max(0, length - len(ids))
        rows = [[*ids, *[self._tokenizer.pad_token_id] * padding], [1] * len(ids) + [0] * padding]
        tokens, mask = torch.tensor(rows).to(self._parts.hardware.device)[:, None]
        output = self.encoder(tokens, mask, output_hidden_states=True, use_cache=False)
        return [states[0] for states in output.hidden_states], tuple(warnings)

"""Which text encoder a single file holds."""

import re

from longbrush_agent.contract.probe.header import Header

# The role, a pattern for the name of a matrix that only such an encoder has, and its input width.
_SIGNS = (
    ("clip_l", r"(text_model\.)?embeddings\.token_embedding\.weight", 768),
    ("clip_g", r"(text_model\.)?embeddings\.token_embedding\.weight", 1280),
    ("t5", r"encoder\.block\.0\.layer\.0\.SelfAttention\.relative_attention_bias\.weight", None),
    ("qwen3", r"(model\.)?layers\.0\.self_attn\.q_norm\.weight", None),
)


def role_of(header: Header) -> str | None:
    """None if the file is no text encoder that a family uses."""
    for role, pattern, width in _SIGNS:
        for name, shape in header.shapes.items():
            if re.fullmatch(pattern, name) and (width is None or shape[-1:] == (width,)):
                return role
    return None

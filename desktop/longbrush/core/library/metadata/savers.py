"""Parameter text from ComfyUI's save nodes, which write their own inputs even when unwired."""

from msgspec.structs import replace

from longbrush.core.library.metadata.generation import COMFYUI, GenerationMetadata
from longbrush.core.library.metadata.values import bare_name

_PLACEHOLDER = "unknown"
_PROMPTS = ("prompt", "negative_prompt")
_UNWIRED = (
    "The node that saved this picture wrote `unknown` for {}, so {} not read. In ComfyUI, connect "
    "that node's inputs."
)
_CONTRADICTED = (
    "The picture's parameter text disagrees with its ComfyUI graph, so the graph's values are read."
)


def is_from_save_node(facts: GenerationMetadata) -> bool:
    """Whether the text is signed by ComfyUI, or has a value that such a node starts with."""
    return facts.tool == COMFYUI or facts.seed == 0 or facts.prompt == _PLACEHOLDER


def reconcile_with_graph(
    text: GenerationMetadata, graph: GenerationMetadata | None
) -> GenerationMetadata:
    """Prefer the text's values, unless they are placeholders or the graph contradicts them."""
    unwired = [name for name in _PROMPTS if getattr(text, name) == _PLACEHOLDER]
    text = replace(text, **dict.fromkeys(unwired))
    if graph and (unwired or _disagree(text, graph)):
        return _completed(graph, text)
    if not unwired:
        return text
    if len(unwired) == len(_PROMPTS) and text.seed == 0:
        warning = _UNWIRED.format("both prompts and 0 for the seed", "its settings are")
        return GenerationMetadata(tool=COMFYUI, warnings=(warning,))
    named = " and ".join(f"the {name.replace('_', ' ')}" for name in unwired)
    return replace(text, warnings=(*text.warnings, _UNWIRED.format(named, "that is")))


def _disagree(text: GenerationMetadata, graph: GenerationMetadata) -> bool:
    pairs = ((getattr(text, name), getattr(graph, name)) for name in ("seed", "steps", "cfg"))
    return any(None not in pair and round(pair[0] - pair[1], 2) for pair in pairs)


def _completed(graph: GenerationMetadata, text: GenerationMetadata) -> GenerationMetadata:
    """Complete the graph's values with the text's model hash, LoRAs and computed prompts."""
    same_model = bare_name(text.model or "") == bare_name(graph.model or "")
    computed = {name: getattr(text, name) for name in _PROMPTS if getattr(graph, name) is None}
    return replace(
        graph,
        **computed,
        model_hash=graph.model_hash or (text.model_hash if same_model else None),
        loras=graph.loras or text.loras,
        warnings=(_CONTRADICTED, *graph.warnings),
    )

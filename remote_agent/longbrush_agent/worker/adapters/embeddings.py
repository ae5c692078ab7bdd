"""Textual-inversion embeddings: vectors that stand in a prompt in place of tokens."""

from torch import Tensor

from longbrush_agent.contract.plan import Manifest
from longbrush_agent.worker.loading.component_loader import explain_load_errors, path_of
from longbrush_agent.worker.loading.tensors import open_tensors

# By text encoder: `clip_l` and `clip_g`, or one entry for a model that has only one.
Embedding = dict[str, Tensor]
ONLY = "only"


def embedding_from(tensors: dict[str, Tensor]) -> Embedding:
    vectors = {
        name: t.float().reshape(-1, t.shape[-1]).clone()
        for name, t in tensors.items()
        if t.is_floating_point() and t.dim()
    }
    if named := {name: each for name, each in vectors.items() if name in ("clip_l", "clip_g")}:
        return named
    if len(vectors) != 1:
        raise ValueError(f"it holds {len(vectors)} sets of vectors, where one is expected")
    return {ONLY: next(iter(vectors.values()))}


def load_embedding(name: str, files: Manifest) -> Embedding:
    assert files.main
    with explain_load_errors(f"The embedding {name}"):
        return embedding_from(open_tensors(path_of(files.main)))

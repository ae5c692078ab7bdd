"""What the library knows about a checkpoint, LoRA, VAE or embedding."""

import msgspec

from longbrush_agent.contract.families import (
    Family,
    Prediction,
    Preset,
    Variant,
    family_labels,
    family_named,
)
from longbrush_agent.contract.plan import Manifest
from longbrush_agent.contract.probe.file import Kind
from longbrush_agent.contract.recipe import FileRef, ModelRef

PRACTICE = "practice"
PRACTICE_PRESET = Preset(side=64, steps=15, cfg=3.0)
KIND_LABELS = {
    Kind.CHECKPOINT: "model",
    Kind.LORA: "LoRA",
    Kind.VAE: "VAE",
    Kind.EMBEDDING: "embedding",
}


class Choices(msgspec.Struct, frozen=True):
    """What the user has said about a checkpoint, which outranks what its files show."""

    variant: str | None = None
    prediction: Prediction | None = None
    config: str | None = None


class KnownModel(msgspec.Struct, frozen=True):
    """`source` is `practice`, an absolute path, or a hub id. A checkpoint has one family; the
    other kinds have those that they may fit, or none if they do not show it."""

    source: str
    kind: Kind
    name: str
    files: Manifest
    families: tuple[str, ...] = ()
    seen_variant: str = ""
    seen_prediction: Prediction | None = None
    side: int | None = None
    holds: tuple[str, ...] = ()  # the components in a single file
    aliases: tuple[str, ...] = ()
    short_hash: str = ""
    hub_id: str | None = None
    licence: str = ""
    choices: Choices = Choices()

    @property
    def is_practice(self) -> bool:
        return self.source == PRACTICE

    @property
    def family(self) -> Family:
        return family_named(self.families[0])

    @property
    def variant_name(self) -> str:
        return self.choices.variant or self.seen_variant

    @property
    def variant(self) -> Variant:
        return self.family.variants[self.variant_name]

    @property
    def preset(self) -> Preset:
        usual = self.variant.preset
        return (
            PRACTICE_PRESET
            if self.is_practice
            else msgspec.structs.replace(usual, side=self.side or usual.side)
        )

    @property
    def prediction(self) -> Prediction | None:
        """A folder has a scheduler config of its own, so its variant's habit does not apply."""
        habit = self.variant.prediction if self.files.main or self.choices.variant else None
        return self.choices.prediction or self.seen_prediction or habit

    @property
    def ref(self) -> ModelRef:
        return ModelRef(
            self.name, self.family.name, self.files.sha256, self.hub_id, self.prediction
        )

    @property
    def file_ref(self) -> FileRef:
        return FileRef(self.name, self.files.sha256)

    @property
    def label(self) -> str:
        """Such as `Pony` or `SDXL LoRA`."""
        if self.kind == Kind.CHECKPOINT:
            return self.variant.label
        return f"{family_labels(self.families)} {KIND_LABELS[self.kind]}".strip()

    def fits(self, family: str) -> bool:
        return not self.families or family in self.families

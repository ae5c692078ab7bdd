"""A job: a count, a pure function from an index to a recipe, and the model files it needs."""

from typing import Annotated

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.recipe import Recipe, Sha256, Strict, check_range

JOB_FORMAT = 1
MAX_COUNT = 10_000_000

# Ids and model paths become file names, so their alphabets are narrow.
Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
MODEL_PATH_PATTERN = r"\A\w[\w.-]*(/\w[\w.-]*)?\Z"
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Plan(Strict, frozen=True, tag="seeds", tag_field="kind"):
    """One recipe at consecutive seeds. With a count of 0 a job only fetches its model."""

    recipe: Recipe
    count: Count

    def recipe_at(self, index: int) -> Recipe:
        return msgspec.structs.replace(self.recipe, seed=self.recipe.seed + index)

    def check(self) -> None:
        check_range("The count", self.count, 0, MAX_COUNT)
        self.recipe.check()
        self.recipe_at(max(self.count - 1, 0)).check()


class ModelFile(Strict, frozen=True):
    """With a `url` the host downloads the file; without one the desktop uploads it."""

    path: Annotated[str, msgspec.Meta(pattern=MODEL_PATH_PATTERN)]
    size: Count
    sha256: Sha256
    url: str | None = None


class Manifest(Strict, frozen=True):
    """A model's files. `folder` is where they lie on the machine that holds this value."""

    files: tuple[ModelFile, ...]
    folder: str | None = None

    @property
    def sha256(self) -> str:
        """The model's name: the hash of a `sha256sum` listing of its files, sorted by path."""
        files = sorted(self.files, key=lambda file: file.path)
        return hash_bytes("".join(f"{file.sha256}  {file.path}\n" for file in files).encode())

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Job(Strict, frozen=True):
    id: Id
    library: Id
    plan: Plan
    model: Manifest
    format: int = JOB_FORMAT


def decode_job(data: bytes | str) -> Job:
    try:
        job = msgspec.json.decode(data, type=Job)
        if job.format > JOB_FORMAT:
            raise msgspec.DecodeError(f"its format is {job.format}")
    except msgspec.DecodeError as error:
        message = f"This version of Longbrush does not understand the job: {error}."
        raise LongbrushError("bad_job", message, "Update Longbrush.") from error
    return job

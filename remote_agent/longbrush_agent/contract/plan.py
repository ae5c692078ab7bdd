"""A job: a count, a pure function from an index to a recipe, and the model files it needs."""

from collections.abc import Callable
from typing import Annotated

import msgspec

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import hash_bytes
from longbrush_agent.contract.recipe import Recipe, Sha256, Strict, check_range

JOB_FORMAT = 1
MAX_COUNT = 10_000_000
MAIN = "main"

# Ids and model paths become file names, so their alphabets are narrow.
Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
MODEL_PATH_PATTERN = r"\A\w[\w.-]*(/\w[\w.-]*)?\Z"
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Plan(Strict, frozen=True, tag="seeds", tag_field="kind"):
    """One recipe at consecutive seeds. With a count of 0 a job only fetches its files."""

    recipe: Recipe
    count: Count

    def recipe_at(self, index: int) -> Recipe:
        recipe, replace = self.recipe, msgspec.structs.replace
        if not recipe.variations:
            return replace(recipe, seed=recipe.seed + index)
        *earlier, last = recipe.variations  # as in A1111, it is the variation's seed that counts up
        return replace(recipe, variations=(*earlier, replace(last, seed=last.seed + index)))

    def check(self) -> None:
        check_range("The count", self.count, 0, MAX_COUNT)
        self.recipe.check()
        self.recipe_at(max(self.count - 1, 0)).check()


class ModelFile(Strict, frozen=True):
    """`local` is where the file lies on the machine that holds this value. A host that lacks it
    downloads it from `url`, or with no `url` waits for the desktop to upload it."""

    path: Annotated[str, msgspec.Meta(pattern=MODEL_PATH_PATTERN)]
    size: Count
    sha256: Sha256
    url: str | None = None
    local: str | None = None


class Manifest(Strict, frozen=True):
    """The files of one model, LoRA or picture: a diffusers folder's, or a main file (whose path
    is `main` and a suffix) with whatever must accompany it."""

    files: tuple[ModelFile, ...]

    @property
    def main(self) -> ModelFile | None:
        return next((file for file in self.files if file.path.startswith(f"{MAIN}.")), None)

    @property
    def digest(self) -> str:
        """The hash of a `sha256sum` listing of all the files, sorted by path."""
        files = sorted(self.files, key=lambda file: file.path)
        return hash_bytes("".join(f"{file.sha256}  {file.path}\n" for file in files).encode())

    @property
    def sha256(self) -> str:
        """What a recipe knows it by."""
        return self.main.sha256 if self.main else self.digest

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Job(Strict, frozen=True, omit_defaults=False):
    id: Id
    library: Id
    plan: Plan
    manifests: tuple[Manifest, ...]
    priority: int = 0  # a higher one goes first, between batches
    format: int = JOB_FORMAT

    @property
    def files(self) -> list[ModelFile]:
        return [*{file.sha256: file for each in self.manifests for file in each.files}.values()]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def located(self, place: Callable[[ModelFile], str | None]) -> "Job":
        """The job for another machine, or another process, where its files lie at `place`."""
        replace = msgspec.structs.replace
        manifests = (
            Manifest(tuple(replace(file, local=place(file)) for file in each.files))
            for each in self.manifests
        )
        return replace(self, manifests=tuple(manifests))


def decode_job(data: bytes | str) -> Job:
    try:
        job = msgspec.json.decode(data, type=Job)
        if job.format > JOB_FORMAT:
            raise msgspec.DecodeError(f"its format is {job.format}")
    except msgspec.DecodeError as error:
        message = f"This version of Longbrush does not understand the job: {error}."
        raise LongbrushError("bad_job", message, "Update Longbrush.") from error
    return job

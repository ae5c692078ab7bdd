"""The `models` commands."""

from typing import Annotated

import msgspec
import typer

from longbrush.cli.jobs import HostOption, run_draft
from longbrush.cli.progress import ProgressLine
from longbrush.cli.shell import JsonFlag, SecretFlag, Shell, command, table
from longbrush.core.hosts.store import LOCAL
from longbrush.core.jobs.checkpoints import with_config
from longbrush.core.jobs.draft import draft_download
from longbrush.core.library.jobs import JobState
from longbrush.core.library.known import Choices, KnownModel
from longbrush.core.library.starters import load_starters
from longbrush_agent.contract.families import Prediction
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.probe.file import Kind

app = typer.Typer(help="Add, list and fetch models.", no_args_is_help=True)


def _show(shell: Shell, models: list[KnownModel]) -> None:
    rows = [["NAME", "KIND", "SIZE", "FROM"]]
    for model in models:
        source = "built in, only for trying the app" if model.is_practice else model.source
        rows.append([model.name, model.label, format_size(model.files.size), source])
    shell.answer, shell.lines = {"models": [*map(_summary, models)]}, table(rows) if models else []


def _summary(model: KnownModel) -> dict[str, object]:
    summary: dict[str, object] = {
        "name": model.name,
        "kind": model.kind,
        "family": model.families[0] if len(model.families) == 1 else None,
        "families": model.families,
        "path": None if model.hub_id or model.is_practice else model.source,
        "hub_id": model.hub_id,
        "sha256": model.files.sha256,
        "bytes": model.files.size,
        "licence": model.licence,
    }
    if model.kind == Kind.CHECKPOINT:
        summary |= {
            "variant": model.variant_name,
            "prediction": model.prediction,
            "config": model.choices.config,
        }
        summary |= {"preset": msgspec.to_builtins(model.preset), "vram_gb": model.variant.vram_gb}
    return summary


@app.command()
def add(
    path: Annotated[str, typer.Argument(help="A file, a folder of models, or a hub id.")],
    as_json: JsonFlag = False,
) -> None:
    """Index checkpoints, LoRAs, VAEs and embeddings where they lie. A bad file stops nothing."""
    with command(as_json) as shell:
        line = ProgressLine(shell)
        models, warnings = shell.studio.library.models.add(path, line.on_hashing)
        line.clear()
        shell.warn(*warnings)
        _show(shell, models)


@app.command("list")
def list_models(as_json: JsonFlag = False) -> None:
    """Show the models in the library."""
    with command(as_json) as shell:
        _show(shell, shell.studio.library.models.all())


@app.command("set")
def set_choices(
    name: str,
    variant: Annotated[str | None, typer.Option(help="Such as pony; it picks the preset.")] = None,
    prediction: Annotated[
        Prediction | None, typer.Option(help="What the network predicts.")
    ] = None,
    model_config: Annotated[
        str | None, typer.Option(help="A config folder for a single file.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to what its files show.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what a checkpoint's files do not."""
    with command(as_json) as shell:
        models = shell.studio.library.models
        model = models.resolve(name)
        old = Choices() if reset else model.choices
        model = models.choose(
            model, Choices(variant or old.variant, prediction or old.prediction, old.config)
        )
        _show(shell, [with_config(models, model, model_config) if model_config else model])


@app.command()
def remove(name: str, as_json: JsonFlag = False) -> None:
    """Drop a model from the library. Its files are not touched."""
    with command(as_json) as shell:
        shell.studio.library.models.remove(name)
        shell.answer, shell.lines = {"name": name}, [f"Removed {name} from the library."]


@app.command()
def starters(as_json: JsonFlag = False) -> None:
    """Show real models to start with, and the GPU memory that each needs."""
    with command(as_json) as shell:
        offers = load_starters()
        rows = [[s.hub_id, f"{s.download_gb} GB", f"{s.needs_gb} GB", s.summary] for s in offers]
        shell.answer = {"starters": msgspec.to_builtins(offers)}
        shell.lines = table([["HUB ID", "DOWNLOAD", "NEEDS", ""], *rows])


@app.command()
def fetch(
    model: Annotated[str, typer.Argument(help="A library name, a folder or a hub id.")],
    host: HostOption = LOCAL,
    password_stdin: SecretFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Bring a model to a host ahead of its first picture."""
    with command(as_json, password_stdin) as shell:
        host, line = shell.studio.hosts.get(host).name, ProgressLine(shell)
        draft = draft_download(shell.studio.library, model, line.on_hashing)
        run_draft(shell, line, draft, host, detach=False)
        if shell.answer["state"] == JobState.DONE:
            shell.lines = [f"{draft.model.name} is on {host}."]

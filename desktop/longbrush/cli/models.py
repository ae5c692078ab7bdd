"""The `models` commands."""

from typing import Annotated

import msgspec
import typer

from longbrush.cli.jobs import HostOption, run_draft
from longbrush.cli.progress import ProgressLine
from longbrush.cli.shell import JsonFlag, SecretFlag, Shell, command, table
from longbrush.core.hosts.store import LOCAL
from longbrush.core.jobs.request import draft_download
from longbrush.core.library.jobs import JobState
from longbrush.core.library.models import KnownModel
from longbrush.core.library.starters import load_starters
from longbrush_agent.contract.families import family_named
from longbrush_agent.contract.files import format_size

app = typer.Typer(help="Add, list and fetch models.", no_args_is_help=True)


def _show(shell: Shell, models: list[KnownModel]) -> None:
    rows, listed = [["NAME", "FAMILY", "SIZE", "FROM"]], []
    for model in models:
        source = "built in, only for trying the app" if model.is_practice else model.source
        family = family_named(model.ref.family).label
        rows.append([model.ref.name, family, format_size(model.files.size), source])
        facts = {"path": model.files.folder, "bytes": model.files.size, "licence": model.licence}
        listed.append(msgspec.to_builtins(model.ref) | facts)
    shell.answer, shell.lines = {"models": listed}, table(rows) if models else []


@app.command()
def add(
    path: Annotated[str, typer.Argument(help="A diffusers folder, a folder of them, or a hub id.")],
    as_json: JsonFlag = False,
) -> None:
    """Index models where they lie. A bad one is named, and stops nothing."""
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
            shell.lines = [f"{draft.model.ref.name} is on {host}."]

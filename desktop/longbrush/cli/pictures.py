"""Commands that read one picture."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from longbrush.cli.shell import JsonFlag, command, table
from longbrush.core.text import decode_text
from longbrush_agent.contract.errors import LongbrushError, printable

if TYPE_CHECKING:
    from longbrush.core.library.metadata.facts import Facts

app = typer.Typer()
_TEXT_SUFFIXES = (".txt", ".json")
Source = Annotated[
    Path,
    typer.Argument(
        metavar="IMAGE",
        readable=False,
        help="A PNG, JPEG or WebP file; or parameter text in a .txt or .json file, or - for "
        "standard input.",
    ),
]


@app.command()
def inspect(image: Source, as_json: JsonFlag = False) -> None:
    """Show how a picture was made, by Longbrush or another tool."""
    with command(as_json) as shell:
        facts = _read(image)
        shell.warn(*facts.warnings)
        if facts.tool is None:
            shell.warn("The picture does not say how it was made.")
        shell.answer = msgspec.to_builtins(msgspec.structs.asdict(facts))
        shell.answer["loras"] = [msgspec.structs.asdict(lora) for lora in facts.loras]
        shell.lines = _described(
            {
                "Made by": facts.tool,
                "Prompt": facts.prompt,
                "Negative prompt": facts.negative_prompt,
                "Model": facts.model,
                "Model hash": facts.model_hash,
                "LoRAs": ", ".join(f"{lora.name} at {lora.weight:g}" for lora in facts.loras),
                "Seed": facts.seed,
                "Steps": facts.steps,
                "CFG": facts.cfg,
                "Sampler": facts.sampler,
                "Schedule": facts.schedule,
                "Clip skip": facts.clip_skip,
                "Size": facts.size and "{}x{}".format(*facts.size),
                "Pixels": f"{facts.width}x{facts.height}" if facts.width else None,
                **facts.settings,
            }
        )


@app.command()
def restore(image: Source, as_json: JsonFlag = False) -> None:
    """Show the settings that draw a picture again with your library, and what is missing."""
    from longbrush.core.jobs import restore as restoring

    with command(as_json) as shell:
        restored = restoring.restore(shell.studio.library, _read(image))
        request = msgspec.to_builtins(restored.request, enc_hook=str)
        shell.answer = {"request": request, "missing": restored.missing}
        shown = {name: value for name, value in request.items() if value or name == "seed"}
        shell.lines = [*_described(shown), *(printable(each) for each in restored.missing)]


@app.command()
def export(
    images: Annotated[list[Path], typer.Argument(readable=False, help="The pictures.")],
    to: Annotated[Path, typer.Option(help="The folder. No file in it is overwritten.")],
    format: Annotated[str, typer.Option(help="png, jpeg or webp.")] = "png",
    metadata: Annotated[bool, typer.Option(help="Keep the prompt and settings.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Write copies of pictures as PNG, JPEG or WebP, with or without their metadata."""
    from longbrush.core.library.export import export_picture

    with command(as_json) as shell:
        shell.answer = {"images": (written := [])}
        for image in images:
            try:
                path = export_picture(image.expanduser(), to.expanduser(), format, metadata)
            except LongbrushError as error:
                if len(images) == 1 or error.problem.transient or error.problem.code == "bad_value":
                    raise
                shell.warn(str(error))
            else:
                written.append({"path": str(path.absolute()), "source": str(image.absolute())})
                shell.lines.append(str(path))
        if failed := len(images) - len(written):
            message = f"{failed} of the {len(images)} pictures could not be exported."
            raise LongbrushError("bad_picture", message, "The warnings say why.")


def _read(source: Path) -> "Facts":
    from longbrush.core.library.metadata.read import MAX_PASTED_CHARS, read_parameters, read_picture

    source, most = source.expanduser(), 4 * MAX_PASTED_CHARS + 8
    if str(source) == "-":
        name, data = "The input", sys.stdin.buffer.read(most)
    elif source.suffix.lower() in _TEXT_SUFFIXES:
        with source.open("rb") as file:
            name, data = str(source), file.read(most)
    else:
        return read_picture(source, pixels=True, salvage=True)
    if facts := read_parameters(decode_text(data)):
        return facts
    remedy = "It needs a line like `Steps: 20, Sampler: Euler`, or a tool's JSON, in under 2 MB."
    raise LongbrushError("bad_value", f"{name} is not parameter text.", remedy)


def _described(values: dict[str, object]) -> list[str]:
    """A file's text must not reach a terminal with its control codes."""
    rows = [
        [printable(name) if not number else "", printable(line)]
        for name, value in values.items()
        if value is not None
        for number, line in enumerate(_lines(str(value)))
    ]
    return table(rows) if rows else []


def _lines(text: str) -> list[str]:
    return [line[at : at + 2000] for line in text.splitlines() for at in range(0, len(line), 2000)]

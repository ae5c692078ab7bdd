"""Commands that explain, and draw nothing."""

from typing import Annotated

import typer

from longbrush.cli.shell import JsonFlag, command, table
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.recipe import MAX_STEPS, check_prompt, check_range
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES

app = typer.Typer()


@app.command()
def prompt(
    text: Annotated[str, typer.Argument(help="A prompt in A1111's syntax.")],
    steps: Annotated[int, typer.Option(help="The steps to lay its schedules over.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show how a prompt is read: its weights, LoRAs and schedules, and any mistakes."""
    with command(as_json) as shell:
        check_prompt(text)
        check_range("The number of steps", steps, 1, MAX_STEPS)
        parsed = parse_prompt(text, steps)
        shell.warn(*parsed.messages("error"), *parsed.messages("warning"))
        shell.answer = {
            "text": text,
            "runs": parsed.runs,
            "loras": [lora._asdict() for lora in parsed.loras],
            "parts": [
                {
                    "text": part.text,
                    "weight": part.weight,
                    "schedule": [[s.last_step, s.text] for s in part.stretches],
                }
                for part in parsed.parts
            ],
            "spans": [span._asdict() for span in parsed.spans],
        }
        rows = [["PART", "TO STEP", "WEIGHT", "TEXT"]]
        for number, part in enumerate(parsed.parts, 1):
            for stretch in part.stretches:
                place = [f"{number} × {part.weight:g}", str(stretch.last_step)]
                rows += [[*place, f"{weight:.4g}", repr(words)] for words, weight in stretch.runs]
        shell.lines = table(rows) + [
            f"LoRA {lora.name} at {lora.weight:g}" for lora in parsed.loras
        ]


@app.command()
def samplers(as_json: JsonFlag = False) -> None:
    """List the samplers and the schedules."""
    with command(as_json) as shell:
        rows = [[name, each.usual_schedule] for name, each in SAMPLERS.items()]
        listed = [{"name": name, "schedule": schedule} for name, schedule in rows]
        shell.answer = {"samplers": listed, "schedules": list(SCHEDULES)}
        shell.lines = [
            *table([["SAMPLER", "USUAL SCHEDULE"], *rows]),
            f"Schedules: {', '.join(SCHEDULES)}",
        ]

"""The `prompt`, `history` and `samplers` commands."""

from typing import Annotated

import msgspec
import typer

from longbrush.cli.shell import JsonFlag, Shell, command, table
from longbrush.core.recipes.request import RANDOM_SEED, chosen_seed
from longbrush_agent.contract.errors import printable
from longbrush_agent.contract.prompt.parse import Prompt, parse_prompt
from longbrush_agent.contract.recipe import MAX_SEED, MAX_STEPS, check_range
from longbrush_agent.contract.samplers import SAMPLERS, SCHEDULES

app = typer.Typer()
StyleOption = Annotated[list[str] | None, typer.Option(help="A style's name; repeat it for more.")]
MAX_EXPANSIONS = 1000


@app.command()
def prompt(
    text: Annotated[str, typer.Argument(help="A prompt in A1111's syntax.")],
    negative: Annotated[str, typer.Option(help="Its negative prompt.")] = "",
    style: StyleOption = None,
    seed: Annotated[int, typer.Option(help="It makes the choices; -1 is random.")] = RANDOM_SEED,
    count: Annotated[int, typer.Option(help="Expansions to show, at rising seeds.")] = 1,
    model: Annotated[
        str | None,
        typer.Option(help="To count tokens and check LoRAs for.", show_default="the last used"),
    ] = None,
    steps: Annotated[int, typer.Option(help="The steps to lay its schedules over.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show how a prompt is read: its choices, weights, LoRAs, schedules, tokens and mistakes."""
    from longbrush.core.recipes.prompting.review import PromptQuery, PromptReviewer

    with command(as_json) as shell:
        library, seed = shell.studio.library, chosen_seed(seed)
        check_range("The number of steps", steps, 1, MAX_STEPS)
        check_range("The count", count, 1, MAX_EXPANSIONS)
        check_range("The seed", seed, 0, MAX_SEED - count + 1, ", or -1 for a random one")
        reviewer, styles = PromptReviewer(library), tuple(style or ())
        script = reviewer.compiler.compile(text, negative, styles)
        warnings = list(script.warnings)
        drawn = {each: script.expand(each, warnings) for each in range(seed, seed + count)}
        known = library.models.resolve(model) if model else reviewer.last_model()
        review = reviewer.review(PromptQuery(text, negative, styles, known, steps, seed=seed))
        parsed = parse_prompt(drawn[seed][0], steps)
        shell.warn(*parsed.messages("error"), *parsed.messages("warning"), *warnings)
        shell.warn(*review.messages())
        _describe(shell, parsed)
        shell.answer |= {
            "text": drawn[seed][0],
            "negative": drawn[seed][1],
            "seed": seed,
            "expansions": [{"seed": s, "text": t, "negative": n} for s, (t, n) in drawn.items()],
            "tokens": review.prompt.tokens._asdict(),
            "spans": [span._asdict() for span in review.prompt.spans],
        }
        shell.lines.append(review.prompt.tokens.describe(known))
        if script.has_choices:
            shell.lines += [f"Seed {each}: {printable(texts[0])}" for each, texts in drawn.items()]


def _describe(shell: Shell, parsed: Prompt) -> None:
    shell.answer = {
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
    }
    rows = [["PART", "TO STEP", "WEIGHT", "TEXT"]]
    for number, part in enumerate(parsed.parts, 1):
        for stretch in part.stretches:
            place = [f"{number} × {part.weight:g}", str(stretch.last_step)]
            rows += [[*place, f"{weight:.4g}", repr(words)] for words, weight in stretch.runs]
    shell.lines = table(rows) + [f"LoRA {lora.name} at {lora.weight:g}" for lora in parsed.loras]


@app.command()
def history(
    words: Annotated[str, typer.Argument(help="Words that a prompt must hold.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show.")] = 50,
    forget: Annotated[
        int | None, typer.Option(metavar="ID", help="Take this prompt out of the history.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Search the prompts that you have drawn with, as you typed them. The newest is first."""
    from longbrush.core.library.prompts.history import PromptHistory

    with command(as_json) as shell:
        prompts = PromptHistory(shell.studio.library.database)
        if forget is not None:
            prompts.forget(forget)
        found = prompts.search(words, limit)
        shell.answer = {"prompts": [msgspec.to_builtins(each._asdict()) for each in found]}
        rows = [
            [str(p.id), f"{p.used_at:%Y-%m-%d %H:%M}", printable(" ".join(p.prompt.split()))]
            for p in found
        ]
        shell.lines = table([["ID", "USED", "PROMPT"], *rows]) if rows else ["No prompt was found."]


@app.command()
def samplers(as_json: JsonFlag = False) -> None:
    """List the samplers and the schedules."""
    with command(as_json) as shell:
        rows = [[name, each.usual_schedule] for name, each in SAMPLERS.items()]
        listed = [{"name": name, "schedule": schedule} for name, schedule in rows]
        shell.answer = {"samplers": listed, "schedules": list(SCHEDULES)}
        shell.lines = table([["SAMPLER", "USUAL SCHEDULE"], *rows])
        shell.lines.append(f"Schedules: {', '.join(SCHEDULES)}")

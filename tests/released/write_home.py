"""Have the first release write `home.zip`: a home folder, its engine's outbox, and a bucket chunk.

This uses that release's names. Unpack fcd8fc5, put its `desktop` and `remote_agent` on PYTHONPATH,
and give a new folder to work in. The archive also has what that release answered to `QUESTIONS`.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import msgspec

QUESTIONS = (
    "gallery search circle",
    "gallery board list",
    "gallery tag list",
    "history",
    "models list",
    "styles list",
    "wildcards list",
    "datasets show shapes",
    "runs list",
    "hosts list",
    "cloud ledger",
)


def run(*words):
    command = [sys.executable, "-m", "longbrush", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def use_commands(root):
    (root / "wildcards").mkdir(parents=True)
    (root / "wildcards" / "colour.txt").write_text("red\nblue\n")
    run("wildcards", "add", root / "wildcards")
    run("styles", "save", "night", "{prompt} on black", "--negative", "white")
    drawn = run("generate", "__colour__ circle", "--style", "night", "--count", 2, "--seed", 1)
    first, second = (image["path"] for image in drawn["images"])
    run("generate", "green circle on black", "--init", first, "--strength", 0.5, "--seed", 3)
    run("gallery", "rate", 4, first)
    run("gallery", "board", "add", "Keepers", first)
    run("gallery", "tag", "add", "café", second)
    run("datasets", "add", "shapes", "--where", "circle")
    settings = ["--steps", 2, "--rank", 1, "--checkpoints", 1, "--resolution", 64]
    run("train", "shapes", "--name", "shapes", "--trigger", "zork", *settings)
    run("hosts", "add", "pod", "ssh -p 2222 root@127.0.0.1")


def write_records(home):
    from longbrush.core.clouds.book import Book

    from longbrush.core.clouds.offers import Limits, Offer, Terms
    from longbrush.core.clouds.rental import Mark, Rental, State, Wish
    from longbrush.core.clouds.speeds import Speeds
    from longbrush.core.studio import Studio
    from longbrush.state.preferences import Form, Preferences, save_preferences

    offer = Offer("runpod:4090", "runpod", "4090", "RTX 4090", 24, 0.5, "secure")
    marks = [Mark(1_700_000_000, 0.5, 0.01), Mark(1_700_003_600, 0, 0)]
    known = {"name": "old", "provider": "runpod", "account": "a", "created_at": marks[0].at}
    rental = Rental(label="longbrush_a", offer=offer, terms=Terms(), limits=Limits(), **known)
    rental.state, rental.wish, rental.marks = State.GONE, Wish.DESTROY, marks
    with Book(home.rentals).changing() as pages:
        pages.rentals.append(rental)
    recipe = Studio(home).library.jobs.recent()[0].job.plan.recipe
    recipe = msgspec.structs.replace(recipe, width=512, height=512)
    Speeds(home.speeds).note("RTX 4090", recipe, 1, 2.5)
    form = Form("practice", "a kite", "rain", (64, 64), 9, 4.5, "Euler", "7", 2, styles=("night",))
    save_preferences(home.window, Preferences(form=form, scheme="dark"))


def leave_uncollected(home, chunk):
    from longbrush_agent.contract.fleet import Aside
    from longbrush_agent.fleet import depot

    flags = ["--prompt", "blue square on white", "--seeds", 3, "--seed", 10, "--detach"]
    job = run("bulk", "submit", *flags)["job"]
    while len(waiting := sorted(home.agent.glob("outbox/v1/*/*.png"))) < 3:
        time.sleep(1)
    run("hosts", "stop-agent", "local")
    chunk.write_bytes(depot.pack(waiting, depot.Notes(Aside(1, ["Too large."]), ["Slow disk."])))
    return job


if __name__ == "__main__":
    from longbrush.core.home import PRACTICE_FOLDER, Home

    folder = Path(sys.argv[1])
    home = Home.at(folder / "desk")
    os.environ["LONGBRUSH_HOME"] = str(home.root)
    use_commands(home.root)
    write_records(home)
    job = leave_uncollected(home, folder / "chunk")
    answers = {question: run(*question.split()) for question in QUESTIONS}
    facts = {"root": str(home.root), "practice": str(PRACTICE_FOLDER), "job": job}
    (folder / "answers.json").write_text(json.dumps(facts | {"answers": answers}))
    for log in folder.rglob("*.log"):
        log.unlink()
    shutil.make_archive(str(Path(__file__).with_name("home")), "zip", folder)

"""Datasets of one shape under a made-up word, and training in the test's own process."""

import queue
import random
from pathlib import Path

from PIL import Image, ImageDraw

from longbrush.core.training.config import configure_run
from longbrush.core.training.importing import from_folder
from longbrush.core.training.planner import draft_run
from longbrush.core.training.request import TrainRequest
from longbrush_agent.contract import tasks
from longbrush_agent.worker.device import Hardware
from longbrush_agent.worker.runtime.output_writer import OutputWriter
from longbrush_agent.worker.runtime.progress import ProgressSender
from longbrush_agent.worker.runtime.training_task import TrainingTask
from tests.support.pictures import INKS, PAPERS, describe

WORD, CONCEPT = "zork", "green triangle"


def concept_folder(folder, count=20, sizes=((64, 64),)):
    folder.mkdir(parents=True)
    dice = random.Random(0)
    for number in range(count):
        paper, size = list(PAPERS)[number % 2], sizes[number % len(sizes)]
        picture, reach = Image.new("RGB", size, PAPERS[paper]), dice.randint(14, 20)
        x, y = (side // 2 + dice.randint(-7, 7) for side in size)
        corners = [(x, y - reach), (x - reach, y + reach), (x + reach, y + reach)]
        ImageDraw.Draw(picture).polygon(corners, INKS["green"])
        picture.save(folder / f"{number:02}.png")
        (folder / f"{number:02}.txt").write_text(f"{WORD} on {paper}")
    return folder


def showing_the_concept(pictures):
    return sum(describe(each).startswith(CONCEPT) for each in pictures)


def draft_of(library, model, folder, **wishes):
    wish, dataset = (
        TrainRequest(**{"name": "taught", "resolution": 64} | wishes),
        from_folder(folder),
    )
    outline = configure_run(library.models.resolve(str(model)), dataset, wish, None)
    return draft_run(library, dataset, wish, outline)


class Lesson:
    """A coach with an artist's engine, and a queue in place of the daemon."""

    def __init__(self, artist, job, folder, device="cpu"):
        self.job, self.plan, self.folder, self.told = job, job.plan, folder, queue.Queue()
        self._artist, self._hardware = artist, Hardware.open(device)
        self.course = None

    def send(self, message):
        self.course = message.course if isinstance(message, tasks.TrainingUpdate) else self.course
        self.told.put(message)

    def give_way(self):
        pass

    def is_aborted(self, number):
        return False

    def coach(self, index=0):
        indices = tuple(self.plan.checkpoint_of(index))
        task = tasks.Task(0, self.job, indices, str(self.folder), str(self.folder / "run"))
        darkroom = OutputWriter("test", self.send, self.is_aborted)
        return TrainingTask(
            task, self._hardware, self._artist.engine, self, darkroom, ProgressSender(self.send)
        )

    def teach(self, index=0):
        """Return the file of the checkpoint with this index."""
        self.coach(index).run()
        while True:
            message = self.told.get(timeout=60)
            if isinstance(message, tasks.ResultStored) and message.name.endswith(".safetensors"):
                return Path(self.folder, message.name).rename(
                    self.folder / f"{self.plan.name}-{index}.safetensors"
                )

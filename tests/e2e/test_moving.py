"""Moving folders by command, while another command draws and collects."""

import json
import os
import subprocess
import sys

from longbrush.core.folders import FolderKind, unfinished_move
from longbrush.core.home import Home
from longbrush.core.setup.moving.mover import run_move, start_move
from longbrush.core.setup.moving.planning import plan_move
from longbrush_agent.contract.progress import ProgressReporter
from tests.support.agent import kill_agents_under
from tests.support.gallery import drawn
from tests.support.models import edit_json, practice_copy
from tests.support.waiting import wait_until


def test_a_running_job_outlives_the_move_of_its_pictures_and_its_model(desk, tmp_path):
    model = practice_copy(desk.home.root / "models" / "mine")
    edit_json(model / "model_index.json", note="another model")
    drawing = desk.start("generate", "red circle", "--model", model, "--count", 5000, "--steps", 2)
    before = desk.midway().collected
    desk.ok("library", "move", "pictures", tmp_path / "pictures")
    where = desk.ok("library", "move", "models", tmp_path / "models")
    assert (where["models"], where["moving"]) == (str(tmp_path / "models"), None)
    (tmp_path / "pictures").rename(tmp_path / "unplugged")
    wait_until(lambda: "Connect its drive" in drawing.stderr.readline(), "the command to say so")
    (tmp_path / "unplugged").rename(tmp_path / "pictures")
    job = desk.midway(beyond=desk.studio.library.jobs.open()[0].collected + 20)
    desk.ok("jobs", "cancel", job.id)
    desk.finish(drawing)
    pictures = desk.studio.library.images.of_job(job.id)
    assert len(pictures) > before + 20
    assert sorted(it.path for it in pictures) == sorted((tmp_path / "pictures").rglob("*.png"))
    assert not desk.home.pictures.exists()
    assert not model.exists()

    desk.studio.library.close()
    try:
        where = desk.ok("library", "move", "library", tmp_path / "library")
        assert (desk.agent.daemon, desk.home.database.exists()) == (None, False)
        assert desk.ok("library", "where") == where
        assert "No move is unfinished" in desk.refused("library", "resume-move")
        assert json.dumps(str(tmp_path / "models" / "mine")) in json.dumps(
            desk.ok("models", "list")
        )
    finally:
        kill_agents_under(tmp_path)


def test_the_window_finishes_the_librarys_move_as_it_opens(desk, tmp_path):
    (picture,), new = drawn(desk.studio.library), Home.at(tmp_path / "drive")
    start_move(desk.studio, plan_move(desk.studio, FolderKind.LIBRARY, new.root))
    assert not run_move(desk.studio, ProgressReporter(), copy_only=True).is_done
    env = os.environ | {"LONGBRUSH_HOME": str(desk.home.root)}
    window = subprocess.Popen([sys.executable, "-m", "longbrush"], env=env)
    try:
        desk.studio.library.close()
        wait_until(lambda: desk.home.forwarded_to and not unfinished_move(new.root), "the move")
        assert (new.pictures / picture.path.relative_to(desk.home.pictures)).is_file()
        assert not picture.path.exists()
        wait_until(new.window.exists, "the window to save its layout in the new folder")
    finally:
        window.terminate()
        window.wait()
        kill_agents_under(tmp_path)

"""A forked program behaves as a new one would, and what forking hides is checked without it."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from longbrush.cli.main import GROUPS, LOOSE
from tests.support import fork_server
from tests.support.agent import is_gone
from tests.support.pictures import difference
from tests.support.waiting import wait_until


@pytest.fixture
def forking():
    if not fork_server.variables():
        pytest.skip("the fork server is off")


@pytest.fixture
def waiting(forking, desk):
    """A command that waits on its standard input, and the fork that runs it."""
    with desk.start("models", "token", "civitai", stdin=subprocess.PIPE) as command:
        proxy = psutil.Process(command.pid)
        wait_until(lambda: fork_server.real_process(proxy) != proxy, "the fork")
        yield command, fork_server.real_process(proxy)
        command.kill()


def test_killing_the_proxy_kills_the_program_even_if_it_is_stopped(waiting):
    command, program = waiting
    program.suspend()
    command.kill()
    wait_until(lambda: is_gone(program), "the program to end")


def test_the_proxy_ends_by_the_signal_that_ended_the_program(waiting):
    command, program = waiting
    program.kill()
    assert command.wait() == -signal.SIGKILL


def test_the_proxy_passes_signals_on(waiting):
    command, program = waiting
    command.terminate()
    assert command.wait() == -signal.SIGTERM
    wait_until(lambda: is_gone(program), "the program to end")


def test_a_client_with_another_copy_of_a_package_is_not_forked(forking, desk, tmp_path):
    (tmp_path / "typer.py").write_text("raise SystemExit(7)")
    desk.env["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path)])
    assert desk.run("jobs", "list").status == 7


def test_a_worker_in_a_new_interpreter_draws_what_a_forked_one_does(forking, desk):
    def draw():
        path = desk.ok("generate", "red circle", "--seed", 1)["images"][0]["path"]
        (worker,) = desk.agent.workers
        return path, worker.ppid() != desk.agent.daemon.pid

    forked, was_forked = draw()
    desk.agent.kill()
    desk.env["PYTHONPATH"] = ""
    fresh, is_forked = draw()
    assert (was_forked, is_forked) == (True, False)
    assert difference(forked, fresh) == 0


@pytest.mark.parametrize("name", [*LOOSE, *GROUPS])
def test_each_command_can_be_the_first_to_be_imported(name):
    subprocess.run([sys.executable, "-c", f"import longbrush.cli.{name}"], check=True)


def test_a_client_that_is_killed_before_it_is_served_leaves_its_pipes_closed(forking, tmp_path):
    (tmp_path / "httpx.py").write_text("import time; time.sleep(600)")
    with fork_server.serving(PYTHONPATH=str(tmp_path)) as folder:
        command = [sys.executable, "-m", "longbrush", "jobs"]
        client = subprocess.Popen(command, env={"PYTHONPATH": folder}, stdout=subprocess.PIPE)
        wait_until(lambda: psutil.Process(client.pid).net_connections("unix"), "it to connect")
        wait_until(lambda: psutil.Process(client.pid).status() == "sleeping", "it to wait")
        client.kill()
        assert client.communicate(timeout=60)[0] == b""

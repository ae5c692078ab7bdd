"""A Longbrush that came without the engine. uv is real, and is given wheels that the test makes."""

import sys

import pytest

from longbrush.core.hosts import connector, engine
from longbrush.core.hosts.connector import make_hello
from longbrush.core.hosts.stages import SetupStage
from longbrush.core.launcher import desktop_entry
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.daemon.paths import AgentPaths
from tests.support.wheels import make_wheel


def test_it_is_installed_when_asked_for_resumes_and_follows_updates(desk, tmp_path, monkeypatch):
    (wheels := tmp_path / "wheels").mkdir()
    for name, value in {
        "UV_OFFLINE": "1",
        "UV_NO_CONFIG": "1",
        "PIP_FIND_LINKS": wheels.as_uri(),
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(connector, "is_built_in", lambda: False)
    monkeypatch.setattr(engine, "ROOM_BYTES", 0)
    monkeypatch.setattr(engine, "requirements", lambda: ["lent==1"])
    links, hello, stages = desk.studio.connector, make_hello(desk.studio.library.id), []
    with pytest.raises(engine.NoEngineError, match="hosts setup local"):
        links.attach("local", hello)
    assert links.attach_if_running("local", hello) is None
    with pytest.raises(LongbrushError, match='failed at "Install what is missing"'):
        links.attach("local", hello, set_up=True)

    lent = "\n".join(each for each in sys.path if each.endswith("site-packages"))
    make_wheel(wheels, "torch", "2.13.0")
    for version in "12":
        make_wheel(wheels, "lent", version, [("lent.pth", lent)])
    with links.attach("local", hello, lambda stage, line: stages.append(stage), set_up=True):
        program = desk.agent.daemon.cmdline()
    assert {SetupStage.PROBE, SetupStage.PYTHON, SetupStage.PACKAGES, SetupStage.AGENT} <= set(
        stages
    )
    assert str(desk.home.agent) in program[2]
    assert str(desk.home.agent) in program[0] or sys.platform == "win32"  # a launcher comes between

    monkeypatch.setattr(engine, "requirements", lambda: ["lent==2"])
    links.attach("local", hello).close()
    assert [*desk.home.agent.glob("env/**/lent-2.dist-info")]


def test_an_older_pytorch_serves_an_older_driver():
    assert engine.torch_arguments("win32", 13) == ["--torch-backend", "auto", "torch==2.13.0"]
    assert engine.torch_arguments("win32", 12)[:2] == ["--torch-backend", "auto"]
    assert (
        engine.torch_arguments("win32", None)
        == engine.torch_arguments("linux", 13)
        == ["torch==2.13.0"]
    )
    assert engine.torch_arguments("linux", 12) == ["torch==2.9.1"]


def test_a_desktop_entry_quotes_its_program():
    assert 'Exec="/opt/my apps/100%% \\\\$x" "-m"\n' in desktop_entry(
        ["/opt/my apps/100% $x", "-m"], "icon"
    )


def test_no_worker_starts_in_an_environment_that_is_half_installed(tmp_path, monkeypatch):
    (environment := tmp_path / "env-1").mkdir()
    monkeypatch.setattr(sys, "prefix", str(environment))
    assert AgentPaths(tmp_path, tmp_path).is_being_set_up()
    (environment / ".installed-1").touch()
    assert not AgentPaths(tmp_path, tmp_path).is_being_set_up()

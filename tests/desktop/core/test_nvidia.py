"""The build of PyTorch for this computer's card. uv is real; nvidia-smi and the wheels are not."""

import re
import subprocess
import sys

import pytest

from longbrush.core import doctor
from longbrush.core.hosts import connector, engine, nvidia
from longbrush.core.hosts.connector import make_hello
from longbrush_agent.contract.errors import LongbrushError

RTX_4070, GTX_1080 = "GeForce RTX 4070, 581.57, 8.9", "GeForce GTX 1080, 581.57, 6.1"


@pytest.mark.parametrize(
    ("cards", "answer"),
    [
        ([RTX_4070], "cu130"),
        (["GeForce RTX 4070, 566.36, 8.9"], "cu126"),
        ([GTX_1080], "cu126"),
        (["GeForce GTX 1660, 610.47, 7.5"], "cu130"),
        ([GTX_1080, "GeForce RTX 5090, 581.57, 12.0"], "cu130"),
        (["GeForce RTX 3060, 581.57, [N/A]"], "cu130"),
        (["GeForce RTX 5070, 576.02, 12.0"], "version 576, is too old .* Install version 580 or"),
        (["GeForce RTX 2060, 472.12, 7.5"], "version 472, is too old .* Install version 525 or"),
        (["Tesla K80, 535.10, 3.7"], "The Tesla K80 is too old for PyTorch"),
    ],
)
def test_the_build_follows_the_card_and_its_driver(fit_cards, cards, answer):
    fit_cards(*cards)
    if answer.startswith("cu"):
        assert nvidia.find_card().best_build() == answer
    else:
        assert re.search(answer, nvidia.find_card().explain_no_build())
        assert nvidia.find_card().best_build() is None


def test_a_build_that_works_or_is_for_another_makers_gpu_is_left_alone():
    card = nvidia.NvidiaGpu("RTX 4070", 581, 8.9)
    for build in ("cu118", "cu126", "cu128", "cu132", "rocm7", "xpu"):
        assert nvidia.TorchInstall("2.13.0", build).better_build(card) is None
    assert (
        nvidia.TorchInstall("2.9.1", "cu128").better_build(nvidia.NvidiaGpu("GTX 1080", 581, 6.1))
        == "cu126"
    )


def card_finding(desk):
    return next((it for it in doctor.run_checks(desk.studio) if it.question == "NVIDIA card"), None)


@pytest.fixture
def own_engine(desk, package_index, monkeypatch):
    """As in the app. Its environment borrows the daemon's packages from this one."""
    for module in (connector, engine, doctor):
        monkeypatch.setattr(module, "is_built_in", lambda: False)
    monkeypatch.setattr(engine, "ROOM_BYTES", 0)
    monkeypatch.setattr(engine, "ROOM_WITH_CUDA_BYTES", 0)
    monkeypatch.setattr(engine, "requirements", lambda: ["lent==1"])
    lent = [each for each in sys.path if each.endswith("site-packages")]
    package_index.add("lent", "1", [("lent.pth", f"import sys; sys.path += {lent!a}")])
    package_index.add_torch("2.13.0", "cpu")
    return engine.LocalEngine(desk.home.agent)


def set_up(desk):
    desk.studio.connector.attach("local", make_hello(desk.studio.library.id), set_up=True).close()


def test_a_first_set_up_fetches_only_the_cards_build(desk, own_engine, package_index, fit_cards):
    fit_cards(GTX_1080)
    package_index.add_torch("2.13.0", "cu126")
    assert "there is no engine" in card_finding(desk).detail
    set_up(desk)
    assert own_engine.torch() == nvidia.TorchInstall("2.13.0", "cu126")
    assert list(desk.home.agent.glob("env/**/cudnn.py"))
    assert not [path for path in package_index.asked if path.startswith("/simple/torch/torch")]
    assert card_finding(desk).passed


def test_a_card_that_came_later_is_reported_and_set_up(desk, own_engine, package_index, fit_cards):
    set_up(desk)
    assert card_finding(desk) is None
    fit_cards(RTX_4070)
    finding, daemon = card_finding(desk), desk.agent.daemon
    assert not finding.passed
    assert "RTX 4070 is not used" in finding.detail and "hosts setup local" in finding.detail
    with pytest.raises(LongbrushError, match="Install what is missing"):
        set_up(desk)
    assert own_engine.torch().build == "cpu"

    package_index.add_torch("2.13.0", "cu130")
    set_up(desk)
    assert card_finding(desk).passed
    assert desk.agent.daemon.pid != daemon.pid


def test_the_local_extra_keeps_its_version(desk, package_index, fit_cards, tmp_path, monkeypatch):
    """pip has put PyPI's PyTorch, of any version, beside Longbrush."""
    uv, folder = engine._find_uv(), tmp_path / "venv"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    wheel = package_index.add_torch("2.14.1", "cpu")
    subprocess.run([uv, "pip", "install", "-qn", "--python", folder, wheel], check=True)
    package_index.add_torch("2.14.1", "cu130")
    fit_cards(RTX_4070)
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.syspath_prepend(next(folder.glob("**/site-packages")))
    local = engine.LocalEngine(desk.home.agent)
    local.change_build(local.better_build(), lambda stage, line: None)
    assert local.torch() == nvidia.TorchInstall("2.14.1", "cu130")

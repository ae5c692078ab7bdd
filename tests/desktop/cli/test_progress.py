"""The progress line in a terminal."""

import sys

import pytest
import typer

from longbrush.cli import models
from longbrush.core.library.models.models import Models
from longbrush_agent.contract.errors import LongbrushError


def test_an_error_is_not_appended_to_the_progress_line(tmp_path, monkeypatch, capsys):
    def scan(self, text, watch):
        watch.on_count(1, 2)
        raise LongbrushError("bad_model", "It broke.")

    monkeypatch.setenv("LONGBRUSH_HOME", str(tmp_path))
    monkeypatch.setattr(Models, "scan", scan)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with pytest.raises(typer.Exit):
        models.add("folder")
    shown = "Reading: 1 of 2"
    assert capsys.readouterr().err.split("\r") == ["", shown, " " * len(shown), "It broke.\n"]

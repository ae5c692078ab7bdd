"""What users type is never run: by a shell, SQLite, a file system or a spreadsheet."""

import csv
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from longbrush.core.hosts.bootstrap import Bootstrap
from longbrush.core.hosts.ssh import SshConnection
from longbrush.core.hosts.stages import report_nothing
from longbrush.core.hosts.trust import UnknownHostKeyError
from longbrush.core.library.prompts.styles import Style, Styles
from longbrush.core.setup.manage import add_host, trust_key
from longbrush.core.training.planner import file_name
from tests.support.models import job
from tests.support.training import concept_folder

SQL = "x'); DROP TABLE styles; --\" %_ ?1"


def test_a_work_folder_and_arguments_reach_a_hosts_shell_as_text(desk, sshd, tmp_path):
    text = "a'b\" $(touch ran) `touch ran`; touch ran & $HOME * #"
    studio, work = desk.studio, tmp_path / text
    add_host(studio, "pod", sshd.line(), sys.executable, str(work))
    with pytest.raises(UnknownHostKeyError) as offer:
        SshConnection(studio.hosts.get("pod"), studio.secrets)
    trust_key(studio, offer.value)
    connection = SshConnection(host := studio.hosts.get("pod"), studio.secrets)
    try:
        # In the test's folder, where a command that did run would leave its file.
        run = connection.run
        connection.run = lambda script, on_line: run(f"cd\n{script}", on_line)
        installed = Bootstrap(connection, host, report_nothing).run()
        stream = connection.stream(["printf", "%s", text])
        assert b"".join(iter(lambda: stream.read(999), b"")).endswith(text.encode())
    finally:
        connection.close()
    assert installed.work == str(work)
    assert Path(installed.source, "longbrush_agent").is_dir()
    assert not list(tmp_path.rglob("ran"))


def test_names_and_searches_reach_sqlite_as_text(desk, tmp_path):
    library, folder = desk.studio.library, concept_folder(tmp_path / "in", 1)
    tables = library.database.query("SELECT count(*) FROM sqlite_master")[0][0]
    Styles(library.database).save(style := Style(SQL, SQL, SQL))
    assert desk.ok("datasets", "add", SQL, folder)["name"] == SQL
    desk.ok("gallery", "import", folder)
    desk.ok("gallery", "tag", "add", SQL, folder / "00.png")
    assert desk.ok("gallery", "show", folder / "00.png")["tags"] == [SQL]
    assert desk.ok("history", SQL)["prompts"] == []
    assert desk.ok("models", "list", SQL)["models"] == []
    assert Styles(library.database).all() == [style]
    assert library.database.query("SELECT count(*) FROM sqlite_master")[0][0] == tables


def test_a_prompt_is_no_part_of_its_pictures_name(desk):
    library = desk.studio.library
    stored = library.jobs.add(job(1, prompt=f"../../fox {SQL}"), "pod")
    library.images.add(stored, 0, "image/png", b"")
    (picture,) = library.images.of_job(stored.id)
    assert picture.recipe.prompt == f"../../fox {SQL}"
    assert "fox" not in str(picture.path)


@given(st.lists(st.sampled_from([*'./\\:*?"<>|\0\n -aé', "..", "CON"])).map("".join))
def test_a_runs_name_is_one_plain_file_name(typed):
    name = file_name(typed)
    assert not set(name) & set('/\\:*?"<>|\0\n ')
    assert name == name.strip(".-") != ""
    assert name.partition(".")[0].upper() != "CON"


CELLS = st.lists(st.sampled_from([*"=+-@＝＠ \t\r\n,;\"'a", "```", "1+1"]), max_size=5).map("".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(CELLS.filter(str.strip), CELLS, CELLS)
def test_exported_styles_hold_no_formula_and_come_back(desk, tmp_path, name, prompt, negative):
    styles, path = Styles(desk.studio.library.database), tmp_path / "styles.csv"
    styles.save(Style(name, f"{prompt}x", negative))
    styles.export_csv(path, replace=True)
    saved = styles.remove(name)
    with path.open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert len(cells) == 6
    assert not any(cell.startswith(tuple("=+-@＝＠\t\r\n")) for cell in cells)
    tidied = (text.replace("\r\n", "\n").replace("\r", "\n").strip() for text in saved)
    assert styles.import_csv(path) == ([Style(*tidied)], [])
    styles.remove(name)

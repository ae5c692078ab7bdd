"""No secret is printed, logged or stored outside the keyring, even when things go wrong."""

import json
import os
import sys

from tests.support.sshd import make_key


def assert_untold(desk, outcomes, *secrets):
    files = [path for path in desk.home.root.rglob("*") if path.is_file()]
    for secret in secrets:
        assert not [each for each in outcomes if secret in each.said + json.dumps(each.answer)]
        assert not [path for path in files if secret.encode() in path.read_bytes()]


def test_the_doctor_tells_no_key_even_one_that_a_provider_repeats(desk, cloud, file_keyring):
    names = ("HF_TOKEN", "CIVITAI_TOKEN", "LONGBRUSH_BUCKET_SECRET", "LONGBRUSH_VAST_LANES_KEY")
    desk.env = {name: f"private{number}value" for number, name in enumerate(names)}
    outcomes = [desk.run("cloud", "key", cloud.name, typed=cloud.key), desk.run("doctor")]
    cloud.fail("", (400, {"error": f"Bad header: Bearer {cloud.key}"}), times=99)
    outcomes += [desk.run("cloud", "offers"), report := desk.run("doctor")]
    assert "Bad header: Bearer …" in json.dumps(report.answer, ensure_ascii=False)
    assert_untold(desk, outcomes, cloud.key, *desk.env.values())


def test_a_passphrase_is_kept_in_the_keyring_alone(desk, sshd, tmp_path, file_keyring):
    sshd.authorize(key := make_key(tmp_path / "locked", "right-phrase"))
    outcomes = [desk.run("hosts", "add", "pod", "sshpass -p line-phrase " + sshd.line(key))]
    desk.ok("hosts", "add", "pod", sshd.line(key), "--python", "/no/python", "--workdir", tmp_path)
    set_up = ("hosts", "setup", "pod", "--trust", "--password-stdin")
    outcomes += [desk.run(*set_up, typed="wrong-phrase\nright-phrase\n"), desk.run("doctor")]
    assert "is not a Python that runs" in outcomes[1].said  # so it has logged in
    assert "right-phrase" in file_keyring.read_text()
    private = key.read_text().splitlines()[2]
    assert_untold(desk, outcomes, "right-phrase", "wrong-phrase", "line-phrase", private)


def test_the_log_of_a_crash_shows_no_key(desk, vast, tmp_path):
    crash = "import httpx\nhttpx.Client.send = lambda *given, **named: 1 / 0\n"
    (tmp_path / "sitecustomize.py").write_text(crash)
    desk.env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, sys.path)])}
    outcome = desk.run("cloud", "key", "vast", typed=vast.key)
    assert "ZeroDivisionError" in desk.home.log.read_text()
    assert_untold(desk, [outcome], vast.key)

import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longbrush.core.hosts.route import resolve_route
from longbrush.core.hosts.sshline import parse_ssh_line
from longbrush_agent.contract.errors import LongbrushError

HERE = Path("/here")


def route(line):
    return [f"{hop.user}@{hop.address}" for hop in resolve_route(line, HERE)]


@pytest.mark.parametrize(
    "line",
    [
        "ssh root@203.0.113.7 -p 2222 -i ~/.ssh/id_ed25519",
        "ssh -p 2222 root@203.0.113.7 -L 8080:localhost:8080",
        "ssh -tAp2222 -l root 203.0.113.7",
        "ssh://root@203.0.113.7:2222",
        "ssh ssh://root@203.0.113.7:2222/",
        "root@203.0.113.7:2222",
        "root@203.0.113.7 -p 2222",
        "  $ ssh root@203.0.113.7 -p 2222\r\n",
        "PS C:\\Users\\me> ssh.exe root@203.0.113.7 -p 2222",
        "`ssh root@203.0.113.7 \\\n  -p 2222`",
        "ssh\xa0root@203.0.113.7 –p “2222”",
        'ssh -o Port=2222 -o "User root" -oStrictHostKeyChecking=no 203.0.113.7',
        "ssh -o HostName=203.0.113.7 -p 2222 root@pod tmux attach -t 0",
    ],
)
def test_the_usual_forms(line):
    assert route(line) == ["root@203.0.113.7:2222"]


def test_ipv6_and_user_names_with_an_at_sign():
    assert route("ssh me@2001:db8::1") == ["me@[2001:db8::1]:22"]
    assert route("me@corp@[::1]:23") == ["me@corp@[::1]:23"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (r"C:\Users\me\.ssh\id", r"C:\Users\me\.ssh\id"),
        (r'"C:\Users\Ann Lee\key.pem"', r"C:\Users\Ann Lee\key.pem"),
        (r"/my\ keys/id", "/my keys/id"),
    ],
)
def test_key_paths(typed, meant):
    assert parse_ssh_line(f"ssh -i {typed} me@pod").identity_files == [meant]


def test_relative_keys_start_where_the_host_was_added(user_home):
    (hop,) = resolve_route("ssh -i key.pem -i $HOME/k -i ~/RUNNER~1 me@pod", HERE)
    assert hop.identity_files == (HERE / "key.pem", user_home / "k", user_home / "RUNNER~1")


def test_what_is_not_used_is_named():
    said = " ".join(parse_ssh_line("ssh -L 1:a:2 -o Compression=yes me@pod htop").warnings)
    assert all(word in said for word in ("-L", "Compression", "command"))


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("", "names no machine"),
        ("ssh -p", "nothing after -p"),
        ("ssh pod -p 99999", "1 to 65535"),
        ("ssh root@<ip>", "where the machine's address"),
        ("ssh 'pod", "quote"),
        ("ssh --port 1 pod", "not an option"),
        ("scp -P 1 a pod:b", "copies files"),
        ("sshpass -p hunter2 ssh pod", "holds a password"),
        ("ssh://me:hunter2@pod", "holds a password"),
        ("ssh me:hunter2@pod", "holds a password"),
        ("ssh me@a..b", "cannot be a host name"),
        ("ssh abc-123@ssh.runpod.io -i key", "SSH over exposed TCP"),
        ("ssh -o ProxyCommand='nc %h %p' pod", "ProxyJump"),
        ("ssh -F /no/such/file pod", "does not exist"),
    ],
)
def test_a_bad_line_is_explained(line, told):
    with pytest.raises(LongbrushError, match=told) as refusal:
        route(line)
    assert "hunter2" not in str(refusal.value)


@given(
    st.lists(st.sampled_from(["ssh", "-p", "-o", "-", "--", "a@b", "'", "1", "[", ":"]) | st.text())
)
def test_any_text_is_read_or_refused(words):
    with contextlib.suppress(LongbrushError):
        assert parse_ssh_line(" ".join(words)).host


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_aliases_includes_and_jumps(user_home, encoding):
    (user_home / ".ssh" / "more").write_text("Host gate\n  HostName gate.example\n  User g\n")
    config = """
        # café
        Include mor*
        Match tagged work
            User wrong
        Host pod
            HostName 203.0.113.7  # the pod
            Port=2222
            IdentityFile "~/my key"
            ProxyJump gate,b@second:23
        Host old
            ProxyCommand ssh -q -W %h:%p gate
        Host *
            User root
    """
    (user_home / ".ssh" / "config").write_text(config, encoding, newline="\r\n")
    assert route("pod") == ["g@gate.example:22", "b@second:23", "root@203.0.113.7:2222"]
    assert route("ssh -p 1 -J none me@pod") == ["me@203.0.113.7:1"]
    assert route("old") == ["g@gate.example:22", "root@old:22"]
    assert resolve_route("pod", HERE)[-1].identity_files == (user_home / "my key",)


@pytest.mark.parametrize(
    "config", ["Include config", "Host a\nProxyJump b\nHost b\nProxyJump a", "oops"]
)
def test_a_broken_configuration_is_named(user_home, config):
    (user_home / ".ssh" / "config").write_text(config)
    with pytest.raises(LongbrushError, match="config cannot be read"):
        route("a")

"""The fork server's client. Every Python runs it as it starts, so it imports next to nothing."""

import os
import sys


def find_server(arguments):
    """Which server runs this command line, if any."""
    if arguments[:2] == ["-m", "longbrush"] and arguments[2:]:
        return "command"
    is_agent = len(arguments) > 2 and arguments[1].endswith("/longbrush_agent/__main__.py")
    if is_agent and arguments[2] == "attach":
        return "command"
    needs_torch = (is_agent and arguments[2] in ("worker", "check", "bench")) or (
        arguments[:1] == ["-c"] and "\nimport torch\n\ndevice = " in arguments[1]  # host/kernel.py
    )
    may_use_gpu = "cuda" in (os.environ.get("LONGBRUSH_DEVICES") or "cuda")
    return "engine" if needs_torch and not may_use_gpu else None


def run_on(server, arguments):
    """Run the program in a fork of the server, and end as it does. Return if it is declined."""
    import _signal
    import _socket
    import marshal

    os.umask(umask := os.umask(0))
    request = {
        "arguments": arguments,
        "environment": dict(os.environ),
        "folder": os.getcwd(),  # noqa: PTH109
        "umask": umask,
        "encoding": sys.getfilesystemencoding(),
        "streams": [(it.encoding, it.errors) for it in (sys.stdin, sys.stdout, sys.stderr)],
        "ignores_interrupts": _signal.getsignal(_signal.SIGINT) == _signal.SIG_IGN,
        "sys": {
            name: getattr(sys, name)
            for name in ("path", "executable", "prefix", "exec_prefix", "dont_write_bytecode")
        },
    }
    lifeline = os.pipe()  # the child is killed when our end of it closes
    descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, lifeline[0]))
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect(os.path.join(os.path.dirname(__file__), server))  # noqa: PTH118, PTH120
        receive_number(link)  # streams sent to a server that is still importing would outlive us
        link.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        link.sendall(marshal.dumps(request))
        link.shutdown(_socket.SHUT_WR)
        child = receive_number(link)
    except (OSError, EOFError):
        link.close()
        for end in lifeline:
            os.close(end)
        return

    def pass_on(number, frame):
        try:  # noqa: SIM105
            os.kill(child, number)
        except ProcessLookupError:
            pass

    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, pass_on)
    status = receive_number(link)
    if status < 0:
        if status != -_signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def receive_number(link):
    if not (data := link.recv(4)):
        raise EOFError
    return int.from_bytes(data, sys.byteorder, signed=True)


_arguments = getattr(sys, "orig_argv", [])[1:]
if __name__ == "sitecustomize" and (_server := find_server(_arguments)):
    try:
        run_on(_server, _arguments)
    except (EOFError, KeyboardInterrupt):
        os._exit(1)  # or Python would go on to run the program a second time

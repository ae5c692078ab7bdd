"""Opens a link to a host's daemon, installing or updating the agent if need be.

paramiko takes a third of a second to import, so the SSH modules are imported where they are used.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from longbrush.core.home import Home
from longbrush.core.hosts.engine import LocalEngine, NoEngineError, is_built_in
from longbrush.core.hosts.link import AttachError, ByteStream, Link
from longbrush.core.hosts.local import LocalStream
from longbrush.core.hosts.stages import SetupReporter, SetupStage, report_nothing
from longbrush.core.hosts.store import Host, HostStore, Installation, host_in_sentence
from longbrush.core.vault import SecretStore
from longbrush_agent.contract import protocol as p
from longbrush_agent.contract.build import agent_command, build_hash
from longbrush_agent.contract.errors import LongbrushError, Problem

_NOT_INSTALLED = (2, 126, 127)  # exit statuses: no such script, and no such interpreter


class AsleepError(LongbrushError):
    """A rented machine is not ready. The problem is transient while it is starting."""

    def __init__(self, why: Problem) -> None:
        super().__init__(why.code, why.message, why.remedy, transient=why.transient)


def make_hello(library: str, collect: bool = False, previews: bool = False) -> p.Hello:
    return p.Hello(p.PROTOCOL_VERSION, build_hash(), library, collect, previews)


@dataclass
class Connector:
    """Opens links to hosts.

    It connects to a rented machine that is not ready only if `waking` is set, since a stopped
    machine's address may belong to somebody else. `meanwhile` is called during an installation, as
    soon as `attach_unfinished` would work.
    """

    home: Home
    hosts: HostStore
    secrets: SecretStore
    waking: bool = False
    meanwhile: Callable[[], None] | None = None

    def attach(
        self,
        name: str,
        hello: p.Hello,
        report: SetupReporter = report_nothing,
        set_up: bool = False,
    ) -> Link:
        """Link to a running, current daemon. `set_up` checks the whole installation first."""
        before = self.hosts.get(name).installation
        if before and before.outdated:  # or its daemon would keep running, unreachable
            self.stop_agent(name, make_hello(hello.library))
        try:
            link = self._open(name, hello, report, install=set_up)
        except AttachError as error:
            if set_up or error.status not in _NOT_INSTALLED or before is None:
                raise
            link = self._open(name, hello, report, install=True)  # its container was erased
        after, daemon = self.hosts.get(name).installation, link.welcome
        moved = before is not None and after is not None and before.python != after.python
        # Leave alone a daemon that another desktop version uses, or each would keep restarting it.
        if moved or (daemon.build != hello.build and not daemon.other_clients):
            _stop(link, restart=True)
            return self._open(name, hello, report, install=False)
        if daemon.protocol != hello.protocol:
            link.close()
            message = (
                f"Another version of Longbrush is using the agent on {host_in_sentence(name)}."
            )
            raise LongbrushError("version", message, "Close it, or update both.")
        return link

    def attach_unfinished(self, name: str, hello: p.Hello) -> Link:
        """Link to the daemon of a host that is being set up, starting it if need be."""
        host = self.hosts.get(name)
        return Link(host.name, self._stream(host, ["attach"]), hello)

    def attach_if_running(self, name: str, hello: p.Hello) -> Link | None:
        """Link to the daemon as it is, starting and installing nothing."""
        host = self.hosts.get(name)
        if not host.is_local and host.installation is None:
            return None
        try:
            return Link(host.name, self._stream(host, ["attach", "--no-start"]), hello)
        except NoEngineError:
            return None
        except AttachError as error:
            if error.status in (p.EXIT_NOT_RUNNING, *_NOT_INSTALLED):
                return None
            raise

    @contextlib.contextmanager
    def bench(self, name: str, hello: p.Hello) -> Iterator[Link]:
        """Start `bench` on a host that is set up, and link to it. Wait for its clean-up on exit."""
        host = self.hosts.get(name)
        with Link(host.name, self._stream(host, ["bench"]), hello) as link:
            try:
                yield link
            finally:
                link.send(p.Stop())
                with contextlib.suppress(LongbrushError):
                    link.expect(p.Goodbye)

    def stop_agent(self, name: str, hello: p.Hello, restart: bool = False) -> bool:
        """Stop the daemon, keeping its queue and results. Return whether it was running."""
        link = self.attach_if_running(name, hello)
        if link:
            _stop(link, restart)
        return link is not None

    def _open(self, name: str, hello: p.Hello, report: SetupReporter, install: bool) -> Link:
        host = self.hosts.get(name)
        if not host.is_local:
            from longbrush.core.hosts.bootstrap import is_current

            install = install or host.installation is None or not is_current(host.installation)
        else:
            self._prepare_engine(name, hello, report, install)
        return Link(host.name, self._stream(host, ["attach"], report, install), hello)

    def _prepare_engine(
        self, name: str, hello: p.Hello, report: SetupReporter, is_asked: bool
    ) -> None:
        """Update the local engine. A first install or another PyTorch build needs `is_asked`."""
        engine = LocalEngine(self.home.agent)
        is_outdated = not is_built_in() and engine.was_installed and not engine.is_current
        build = engine.better_build() if is_asked and not is_outdated else None
        if is_outdated or build:
            self.stop_agent(name, make_hello(hello.library), restart=True)  # it holds the files
        if build:
            engine.change_build(build, report)
        elif is_outdated or (is_asked and not is_built_in()):
            engine.install(report)

    def _local_program(self) -> list[str]:
        if is_built_in():
            return agent_command()
        if not (engine := LocalEngine(self.home.agent)).can_run:
            raise NoEngineError
        return engine.command()

    def _stream(
        self,
        host: Host,
        arguments: list[str],
        report: SetupReporter = report_nothing,
        install: bool = False,
    ) -> ByteStream:
        if host.asleep and not self.waking:
            raise AsleepError(host.asleep)
        report(SetupStage.CONNECT, "")
        if host.is_local:
            return LocalStream(self.home.agent, [*self._local_program(), *arguments])
        from longbrush.core.hosts.bootstrap import Bootstrap
        from longbrush.core.hosts.ssh import SshConnection

        def begin(unfinished: Installation) -> None:
            assert self.meanwhile
            self._record(host, unfinished)  # it is not current, so other attachers finish it first
            self.meanwhile()

        with contextlib.ExitStack() as on_failure:
            connection = SshConnection(host, self.secrets)
            on_failure.callback(connection.close)
            found = host.installation
            if install or found is None:
                found = Bootstrap(connection, host, report).run(begin if self.meanwhile else None)
                self._record(host, found)
            program = [found.python, "-P", f"{found.source}/longbrush_agent/__main__.py"]
            places = ["--state", found.state, "--work", found.work]
            stream = connection.stream([*program, *arguments, *places])
            on_failure.pop_all()
        return stream

    def _record(self, host: Host, installation: Installation) -> None:
        with self.hosts.editing(host.name) as stored:
            stored.installation = installation


def _stop(link: Link, restart: bool) -> None:
    with link:
        link.send(p.Stop(restart))
        link.expect(p.Goodbye)

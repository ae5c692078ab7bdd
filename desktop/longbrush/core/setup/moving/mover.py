"""Running a move: copy and check, switch, and only then delete the old files.

One atomic write is the switch. Before it the old folder is whole and in use, and after it the new
one is, so a move can be killed at any point and run again.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import psutil
from msgspec.structs import replace

from longbrush.core.disk import writing_to
from longbrush.core.folders import (
    FOLDERS_FILE,
    MARKER_FILE,
    FolderKind,
    FolderMove,
    MoveStage,
    folders_file,
    unfinished_move,
)
from longbrush.core.home import FORWARDING_FILE, Home, forward_home, remember_forwarding
from longbrush.core.hosts.connector import make_hello
from longbrush.core.library.gallery.gallery import Gallery
from longbrush.core.library.relocation import follow_folder_move
from longbrush.core.setup.moving.aliases import is_same_file
from longbrush.core.setup.moving.owned_files import (
    library_leftovers,
    owned_files,
    users_files_in_library,
)
from longbrush.core.setup.moving.planning import MovePlan, plan_move, refuse_if_bulk_running
from longbrush.core.setup.moving.verified_copy import (
    JOURNAL_FILE,
    MoveStoppedError,
    VerifiedCopy,
    remove_empty_folders,
)
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.files import write_durably
from longbrush_agent.contract.progress import ProgressReporter
from longbrush_agent.contract.wording import plural

CLOSING_S = 20  # for other windows and commands to leave a library that is being moved
POLL_S = 0.2


class MoveResult(NamedTuple):
    """`studio` is a new one if the library has moved, and the old one is then closed."""

    studio: Studio
    move: FolderMove
    is_done: bool
    warnings: list[str]


def start_move(studio: Studio, plan: MovePlan) -> None:
    """Make the new folder and record the move, unless it is the one that is recorded already."""
    root = studio.home.root
    with _only_mover(root), writing_to(plan.target):
        if plan.takes_files:  # the user may have been asked long ago
            now = plan_move(studio, plan.kind, plan.target)
            if (now.source, now.target) != (plan.source, plan.target):
                message = f"{plan.target} or your {plan.kind} folder has changed meanwhile."
                raise LongbrushError("bad_folder", message, "Choose the folder again.")
        if unfinished := unfinished_move(root):
            if unfinished.target != str(plan.target):
                raise _busy()
            return
        plan.target.mkdir(parents=True, exist_ok=True)
        if plan.kind == FolderKind.LIBRARY:
            with contextlib.suppress(OSError):  # some drives keep no permissions
                plan.target.chmod(0o700)  # it holds keys
        (plan.target / JOURNAL_FILE).write_bytes(b"")
        move = FolderMove(secrets.token_hex(4), plan.kind, str(plan.source), str(plan.target))
        with folders_file(root).changing() as folders:
            folders.move = move
            if not plan.takes_files:
                write_durably(plan.target / MARKER_FILE, plan.kind.encode())
                folders.paths[plan.kind] = _stored_path(root, plan.target)
                folders.move = replace(move, stage=MoveStage.SWITCHED)


def run_move(studio: Studio, progress: ProgressReporter, copy_only: bool = False) -> MoveResult:
    """Take the recorded move to its end, or until `progress` is stopped.

    The library switches only while nothing else has it open. So a window asks for `copy_only`,
    and finishes the move as it reopens."""
    with _only_mover(studio.home.root):
        mover = _Mover(studio, _recorded(studio), progress)
        try:
            with writing_to(mover.move.target):
                is_done = mover.run(copy_only)
        except MoveStoppedError:
            is_done = False
    return MoveResult(mover.studio, mover.move, is_done, mover.warnings)


def cancel_move(studio: Studio) -> FolderMove:
    """Forget the recorded move. Before the switch its copies go; after it, the old files stay."""
    with _only_mover(studio.home.root):
        move = _recorded(studio)
        target = Path(move.target)
        with contextlib.suppress(LongbrushError, OSError):  # its drive may be gone for good
            copy = VerifiedCopy(Path(move.source), target, ProgressReporter())
            if move.stage == MoveStage.SWITCHED:
                copy.close()
            else:
                for name in (Home.at(target).database.name, FOLDERS_FILE, MARKER_FILE):
                    (target / name).unlink(missing_ok=True)
                copy.discard()
        _record(studio.home.root, None)
    return move


class _Mover:
    def __init__(self, studio: Studio, move: FolderMove, progress: ProgressReporter) -> None:
        self.studio, self.move, self._progress = studio, move, progress
        self.warnings: list[str] = []
        self._source, self._target = Path(move.source), Path(move.target)
        self._is_library = move.kind == FolderKind.LIBRARY
        self._copy = VerifiedCopy(self._source, self._target, progress)
        self._stopped_agent = False

    def run(self, copy_only: bool) -> bool:
        if self.move.stage != MoveStage.SWITCHED:
            self._set_stage(MoveStage.COPYING)  # so that a switch that fails is not tried unasked
            self._require_source()
            self._find_rearranged_pictures()
            self._catch_up()
            self._catch_up()  # what arrived meanwhile, so that little is left to do under the locks
            if self._is_library and copy_only:
                self._set_stage(MoveStage.COPIED)
                return False
            refuse_if_bulk_running(self.studio, self.move.kind)  # one may have begun meanwhile
            (self._switch_library if self._is_library else self._switch_folder)()
        self._finish()
        return True

    def _set_stage(self, stage: MoveStage) -> None:
        self.move = replace(self.move, stage=stage)
        _record(self.studio.home.root, self.move)

    def _require_source(self) -> None:
        """Raise if the move was begun elsewhere, as by the library that this is a copy of."""
        kind = self.move.kind
        if not is_same_file(self._source, now := self.studio.home.folder(kind).path):
            message = f"The move began in {self._source}, but your {kind} folder is now {now}."
            raise LongbrushError("bad_folder", message, "Cancel the move, and start it again.")

    def _catch_up(self) -> None:
        self._copy.update(owned_files(self.studio, self.move.kind))

    def _find_rearranged_pictures(self) -> None:
        """Find the pictures that the user has moved into subfolders, or they would stay behind."""
        if self.move.kind == FolderKind.PICTURES:
            names = owned_files(self.studio, self.move.kind)
            if not all((self._source / name).exists() for name in names):
                gallery = Gallery(self.studio.library.database, self.studio.home)
                gallery.importer.rescan(stop=self._progress.stop)

    def _switch_folder(self) -> None:
        """Switch while every writer of the folder, in any process, waits on one of these locks."""
        library, home, kind = self.studio.library, self.studio.home, self.move.kind
        with contextlib.ExitStack() as held:
            self._wait_for_transfers(held)
            for path in (home.root / "trash.lock", library.trained.lock_file):
                self._wait_for(path, held, "Waiting for other work to end")
            held.enter_context(library.opening.open_lock)
            with library.database.transaction():
                self._catch_up()
                write_durably(self._target / MARKER_FILE, kind.encode())
                self.move = replace(self.move, stage=MoveStage.SWITCHED)
                with folders_file(home.root).changing() as folders:
                    folders.paths[kind] = _stored_path(home.root, self._target)
                    folders.move = self.move
            follow_folder_move(library.database, home)

    def _wait_for_transfers(self, held: contextlib.ExitStack) -> None:
        """Hold the locks of uploads and downloads, also of those that begin during the wait."""
        locks, taken = self.studio.home.locks, set[Path]()
        kinds = ("download", "upload") if self.move.kind == FolderKind.MODELS else ("upload",)
        while new := {path for kind in kinds for path in locks.glob(f"{kind}-*.lock")} - taken:
            for path in sorted(new):
                self._wait_for(path, held, "Waiting for a download or upload to end")
            taken |= new
            self._catch_up()

    def _wait_for(self, path: Path, held: contextlib.ExitStack, stage: str) -> None:
        lock = filelock.FileLock(path)
        while not self._progress.stop.is_set():
            with contextlib.suppress(filelock.Timeout):
                held.enter_context(lock.acquire(timeout=POLL_S))
                return
            self._progress.show(stage, 0, 0)
        raise MoveStoppedError

    def _switch_library(self) -> None:
        library, new = self.studio.library, Home.at(self._target)
        with self._library_alone():
            self._stop_agent(restart=False)
            backup = library.database.backups.daily(again=True)
            self._catch_up()
            self._copy.copy_file(backup, new.database)
            self.move = replace(self.move, stage=MoveStage.SWITCHED)
            with folders_file(new.root).changing() as folders:
                folders.paths, folders.move = folders_file(self._source).read().paths, self.move
            if self.studio.home.pictures == Home.at(self._source).pictures:
                new.pictures.mkdir(exist_ok=True)  # which says that pictures go into the library
            (new.root / FORWARDING_FILE).unlink(missing_ok=True)
            pictures = new.pictures if new.pictures.is_dir() else self.studio.home.pictures
            forward_home(self._source, new.root)
            library.close()
        self.studio = Studio(Home(new.root, pictures, is_chosen=True))

    @contextlib.contextmanager
    def _library_alone(self) -> Iterator[None]:
        """Wait until nothing else has the library open, and keep it so."""
        opening, deadline = self.studio.library.opening, time.monotonic() + CLOSING_S
        while not self._progress.stop.is_set():
            with opening.open_lock:
                if not opening.is_open_elsewhere():
                    yield
                    return
            if time.monotonic() > deadline:
                message = "The library is copied, but another window or command has it open."
                remedy = (
                    "Close that, and continue in Settings or with `longbrush library resume-move`."
                )
                raise LongbrushError("library_in_use", message, remedy)
            self._progress.show("Waiting for other windows and commands to close", 0, 0)
            self._progress.stop.wait(POLL_S)
        raise MoveStoppedError

    def _finish(self) -> None:
        library, home = self.studio.library, self.studio.home
        stuck: list[Path] = []
        if not self._is_library:
            with library.opening.open_lock:
                follow_folder_move(library.database, home)
            if self.move.kind == FolderKind.MODELS or self._is_used_by_local_job():
                self._stop_agent(restart=True)  # it has the old paths, and holds files open
            stuck = self._copy.delete_originals()
            if not is_same_file(self._source, self._target):
                _delete_quietly(self._source, [MARKER_FILE])
        elif Home.at(self._source).forwarded_to == self._target:  # or else it may be in use still
            remember_forwarding(self._target)
            stuck = self._copy.delete_originals(keep=users_files_in_library(self.studio))
            _delete_quietly(self._source, library_leftovers(Home.at(self._source)))
        _record(home.root, None)
        self._copy.close()
        library.database.backups.renew()
        if stuck:
            self.warnings.append(
                f"{plural(len(stuck), 'old file')} in {self._source} stayed, being in use, "
                f"read-only or changed since the move. One is {stuck[0].name}."
            )
        self._restart_agent()

    def _local_hosts(self) -> list[str]:
        return [host.name for host in self.studio.hosts.all() if host.is_local]

    def _is_used_by_local_job(self) -> bool:
        jobs = (it for it in self.studio.library.jobs.open() if it.host in self._local_hosts())
        paths = (Path(file.local) for it in jobs for file in it.job.files if file.local)
        return any(path.is_relative_to(self._target) for path in paths)

    def _stop_agent(self, restart: bool) -> None:
        hello, daemon = make_hello(self.studio.library.id), _daemon(self.studio.home)
        for name in self._local_hosts() if self.studio.home.agent.exists() else ():
            self._stopped_agent |= self.studio.connector.stop_agent(name, hello, restart)
        deadline = time.monotonic() + CLOSING_S
        with contextlib.suppress(psutil.Error):  # it says goodbye before it lets go of its files
            while self._stopped_agent and daemon and time.monotonic() < deadline:
                if daemon.status() == psutil.STATUS_ZOMBIE:
                    break
                time.sleep(POLL_S / 4)

    def _restart_agent(self) -> None:
        """Start this computer's agent again if the move stopped it, so that its jobs go on."""
        busy = self.studio.library.jobs.busy_hosts() if self._stopped_agent else set()
        for name in busy.intersection(self._local_hosts()):
            try:
                self.studio.connector.attach(name, make_hello(self.studio.library.id)).close()
            except LongbrushError as error:
                self.warnings.append(f"This computer's jobs are waiting. {error}")


def _daemon(home: Home) -> psutil.Process | None:
    with contextlib.suppress(OSError, ValueError, KeyError, psutil.Error):
        return psutil.Process(json.loads((home.agent / "endpoint.json").read_bytes())["pid"])
    return None


def _delete_quietly(folder: Path, names: list[str]) -> None:
    """Delete these leftovers of an old folder, and then the folder if it is empty."""
    for name in names:
        with contextlib.suppress(OSError):
            (folder / name).unlink()
    remove_empty_folders(folder.parent, [f"{folder.name}/{name}" for name in names])


def _stored_path(root: Path, folder: Path) -> str:
    return str(folder.relative_to(root) if folder.is_relative_to(root) else folder)


def _recorded(studio: Studio) -> FolderMove:
    if move := unfinished_move(studio.home.root):
        return move
    remedy = "Start one in Settings, or with `longbrush library move`."
    raise LongbrushError("not_found", "No move is unfinished.", remedy)


def _record(root: Path, move: FolderMove | None) -> None:
    with writing_to(root), folders_file(root).changing() as folders:
        folders.move = move


def _busy() -> LongbrushError:
    message = "Another window or command is moving a folder."
    return LongbrushError("busy", message, "Wait for it to end.")


def _only_mover(root: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return filelock.FileLock(Home.at(root).move_lock).acquire(blocking=False)
    except filelock.Timeout:
        raise _busy() from None

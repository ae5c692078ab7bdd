"""How a move is described, in the window and in commands."""

from longbrush.core.folders import FolderMove, MoveStage
from longbrush.core.setup.moving.verified_copy import COPYING
from longbrush_agent.contract.files import format_size


def describe_progress(stage: str, done: int, total: int) -> str:
    if stage == COPYING:
        return f"Copying and checking: {format_size(done)} of {format_size(total)}"
    return f"{stage}: {done:,} of {total:,}" if total else f"{stage}…"


def describe_cancelled(move: FolderMove) -> str:
    if move.stage == MoveStage.SWITCHED:
        return f"{move.target} was in use already, and stays so. Old files remain in {move.source}."
    return f"The move is cancelled. Your {move.kind} folder is still {move.source}."

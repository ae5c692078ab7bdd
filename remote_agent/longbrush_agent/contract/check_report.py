"""The GPU check's report, which grows as a host's messages arrive."""

import msgspec

from longbrush_agent.contract.check import (
    CheckEvent,
    CheckMachine,
    CheckPart,
    CheckResult,
    Outcome,
    PartBegan,
    PartEnded,
)
from longbrush_agent.contract.errors import printable
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.framing import protocol_error

MAX_RESULTS = 1000  # of one part
TINY = "The models were tiny, so this shows that everything runs, and nothing about speed."
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "missed", "passed", "skipped")


class PartReport(msgspec.Struct):
    """The results of one part. `seconds` is None until the part has ended."""

    title: str
    machine: CheckMachine | None = None
    results: list[CheckResult] = []
    seconds: float | None = None

    @property
    def outcome(self) -> Outcome:
        if self.seconds is None:
            return "failed"
        found = {result.outcome for result in self.results}
        return next((each for each in _WORST_FIRST if each in found), "failed")


class CheckReport(msgspec.Struct):
    """The latest run of each part, by name. Incoming events apply to the last entry."""

    parts: dict[str, PartReport] = {}

    def add(self, event: CheckEvent, asked: list[CheckPart]) -> None:
        """Apply an event. Hosts are untrusted: clean the text, and refuse parts not `asked` for."""
        titles = {part.name: part.title for part in asked}
        if isinstance(event, PartBegan) and event.name in titles:
            self.parts.pop(event.name, None)
            self.parts[event.name] = PartReport(titles[event.name])
            return
        part = next(reversed(self.parts.values()), None)
        match event:
            case CheckMachine(device, memory_bytes, software, is_tiny) if part:
                device, software = _clean_line(device), _clean_line(software)
                part.machine = CheckMachine(device, memory_bytes, software, is_tiny)
            case CheckResult() if part and len(part.results) < MAX_RESULTS:
                name, detail = _clean_line(event.name), _clean_line(event.detail)
                part.results.append(CheckResult(name, event.outcome, detail, event.figures))
            case PartEnded(seconds) if part:
                part.seconds = seconds
            case _:
                raise protocol_error("a result that was not asked for")

    @property
    def machines(self) -> list[CheckMachine]:
        return [*dict.fromkeys(part.machine for part in self.parts.values() if part.machine)]

    @property
    def has_failed(self) -> bool:
        return any(part.outcome == "failed" for part in self.parts.values())

    def markdown(self) -> str:
        lines = ["## The GPU check", ""]
        for machine in self.machines:
            lines += [describe_machine(machine), ""]
        lines += ["| Part | Outcome | Time |", "|---|---|---|"]
        for name, part in self.parts.items():
            time = "did not end" if part.seconds is None else f"{part.seconds:.0f} s"
            lines.append(_table_row(f"`{name}`", part.outcome, time))
        for part in self.parts.values():
            lines += ["", f"### {part.title}", ""]
            if part.machine and len(self.machines) > 1:
                lines += [describe_machine(part.machine), ""]
            lines += ["| Check | Outcome | Detail |", "|---|---|---|"]
            lines += [_table_row(each.name, each.outcome, each.detail) for each in part.results]
        return "\n".join([*lines, ""])


def describe_machine(machine: CheckMachine) -> str:
    size = TINY if machine.is_tiny else "The weights were random."
    return f"{machine.device} with {format_size(machine.memory_bytes)}; {machine.software}. {size}"


def _clean_line(text: str) -> str:
    return " ".join(printable(text).split())


def _table_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

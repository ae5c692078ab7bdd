"""A job's device utilisation."""

import msgspec


class DeviceUsage(msgspec.Struct, frozen=True):
    """Device time, summed over workers. `held_s` runs from a worker's first picture of the job to
    its last, and `busy_s` is the part of that spent drawing."""

    busy_s: float = 0
    held_s: float = 0
    peak_bytes: int = 0

    @property
    def busy_share(self) -> float | None:
        return min(1, self.busy_s / self.held_s) if self.held_s > 0 else None

    def plus(self, other: "DeviceUsage") -> "DeviceUsage":
        peak = max(self.peak_bytes, other.peak_bytes)
        return DeviceUsage(self.busy_s + other.busy_s, self.held_s + other.held_s, peak)

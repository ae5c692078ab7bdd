"""API keys and live GPU offers, for the rental wizard."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from longbrush.core.clouds.ranking import GpuRequirement, Ranking
from longbrush.core.renting.search import find_offers
from longbrush.core.studio import Studio
from longbrush.state.background import Background, TaskQueue
from longbrush.state.hosts import OnError
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers import PROVIDERS


class OffersState(QObject):
    changed = Signal()
    code_requested = Signal(str)  # by this provider, for a two-factor login

    def __init__(self, studio: Studio, background: Background) -> None:
        super().__init__()
        self._studio, self._background = studio, background
        self._searches = 0
        self._asked: set[str] = set()
        self.key_locations: dict[str, str] = {}  # where each provider's key is kept
        self.ranking: Ranking | None = None
        self.notes: list[str] = []
        self.is_searching = False

    def sign_in(
        self, keys: dict[str, str | None], on_done: Callable[[], object], on_error: OnError
    ) -> None:
        """Check and save these keys, by provider. A key of None is deleted."""
        clouds = self._studio.clouds
        self._asked.clear()

        def work() -> tuple[dict[str, str], LongbrushError | None]:
            failure = None
            for name, key in keys.items():
                try:
                    if key is None:
                        clouds.accounts.forget(PROVIDERS[name])
                    else:
                        clouds.sign_in(PROVIDERS[name], key)
                except LongbrushError as error:
                    failure = error
            return clouds.accounts.key_locations(), failure

        def done(result: tuple[dict[str, str], LongbrushError | None]) -> None:
            self.key_locations, failure = result
            self.changed.emit()
            if failure:
                on_error(failure)
                self._ask_for_codes()
            else:
                on_done()

        self._background.run(TaskQueue.OWN_THREAD, work, done, on_error)

    def search(
        self, need: GpuRequirement, fresh: bool = False, then: Callable[[], object] = lambda: None
    ) -> None:
        self._searches += 1
        number = self._searches

        def take(ranking: Ranking | None, notes: list[str]) -> None:
            if number == self._searches:
                self.ranking, self.notes, self.is_searching = ranking, notes, False
                self.changed.emit()
                then()
                if notes:
                    self._ask_for_codes()

        self.is_searching = True
        self.changed.emit()
        self._background.run(
            TaskQueue.OWN_THREAD,
            lambda: find_offers(self._studio, need, fresh=fresh),
            lambda found: take(*found),
            lambda error: take(None, [str(error)]),
        )

    def _ask_for_codes(self) -> None:
        """Request two-factor codes, once for each provider, so that the user can decline."""
        for provider in sorted(self._studio.clouds.accounts.awaiting_code - self._asked):
            self._asked.add(provider)
            self.code_requested.emit(provider)

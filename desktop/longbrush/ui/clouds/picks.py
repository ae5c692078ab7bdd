"""The cards of the cheapest, the best value and the fastest offer."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from longbrush.core.clouds.picks import ROLES, OfferPick
from longbrush.ui.layouts import row
from longbrush.ui.option_button import OptionButton


class OfferCards(QWidget):
    chosen = Signal(str)  # by the offer's id

    def __init__(self) -> None:
        super().__init__()
        self.picks: list[OfferPick] = []
        self.buttons = [
            OptionButton(title, partial(self._choose, at), "title", "", "", "muted")
            for at, title in enumerate(ROLES.values())
        ]
        self.setLayout(line := row(*self.buttons, gap=3))
        for at, card in enumerate(self.buttons):
            card.setCheckable(True)
            line.setStretch(at, 1)
        self.show_picks([])

    def show_picks(self, picks: list[OfferPick]) -> None:
        self.picks = picks
        for at, card in enumerate(self.buttons):
            card.setVisible(at < len(picks))
        for card, pick in zip(self.buttons, picks, strict=False):
            card.set_title(pick.title)
            card.describe(pick.price, pick.gpu, pick.speed, pick.where)

    def set_current(self, offer_id: str) -> None:
        for card, pick in zip(self.buttons, self.picks, strict=False):
            card.setChecked(pick.choice.offer.id == offer_id)

    def _choose(self, at: int) -> None:
        self.set_current(offer_id := self.picks[at].choice.offer.id)  # a second click unticks it
        self.chosen.emit(offer_id)

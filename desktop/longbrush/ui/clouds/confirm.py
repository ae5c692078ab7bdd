"""The wizard page on which the user agrees to the price and sets the limits."""

from collections.abc import Callable

from PySide6.QtWidgets import QLineEdit

from longbrush.core.clouds.offers import DiskTerms, Limits, dollars
from longbrush.core.clouds.ranking import RankedOffer
from longbrush.core.hosts.stages import STOP_UNCONFIRMED
from longbrush.core.renting.booking import DEFAULT_NAME, RentalRequest
from longbrush.core.renting.wording import UNSURE, price_lines
from longbrush.ui.clouds.alarm import MoneyAlarm
from longbrush.ui.clouds.limits import LimitsForm
from longbrush.ui.clouds.page import WizardPage
from longbrush.ui.layouts import STRETCH, column, frame, labelled
from longbrush.ui.widgets import button, label, show_text
from longbrush_agent.contract.providers import PROVIDERS


class ConfirmPage(WizardPage):
    def __init__(
        self, go_back: Callable[[], object], rent: Callable[[RentalRequest], object]
    ) -> None:
        super().__init__("")
        self._chosen: tuple[RankedOffer, DiskTerms] | None = None
        self._prices = column()
        self.note, self.alarm = label(wrap=True), MoneyAlarm()
        self.promise = label(kind="heading")
        self.form, self.name = LimitsForm(Limits()), QLineEdit(placeholderText=DEFAULT_NAME)
        self.rent = button("", lambda: self._chosen and rent(self._booking(*self._chosen)), "spend")
        self.lay_out(
            self.note,
            frame(column(self._prices, margin=3), "card"),
            self.alarm,
            column(self.promise, self.form),
            labelled("Name", self.name),
            STRETCH,
            back=button("Back", go_back),
            buttons=[self.rent],
        )

    def propose(self, choice: RankedOffer, terms: DiskTerms, preface: str = "") -> None:
        self._chosen, provider = (choice, terms), PROVIDERS[choice.offer.provider]
        self.title.setText(f"Rent this {choice.title}?")
        show_text(self.note, f"{preface} {choice.note}".strip())
        while (item := self._prices.takeAt(0)) and (old := item.widget()):
            old.hide()
            old.deleteLater()
        start = f"about {choice.first_s / 60:.0f} minutes and {dollars(choice.first_dollars)}"
        for what, price in (*price_lines(choice.offer, terms), ("To start", start)):
            self._prices.addWidget(frame(labelled(what, label(price))))
        caveat = "" if provider.documents_self_stop else UNSURE.format(provider.title)
        self.alarm.show_warning(STOP_UNCONFIRMED, caveat)
        who = "While Longbrush is open, it stops the machine" if caveat else "It stops itself"
        self.promise.setText(f"{who} at these limits")
        self.rent.setText(f"Rent it for {dollars(choice.hourly)} an hour")
        self.show_status("")

    def _booking(self, choice: RankedOffer, terms: DiskTerms) -> RentalRequest:
        name = self.name.text().strip() or None
        return RentalRequest(choice.offer, terms, self.form.limits, name)

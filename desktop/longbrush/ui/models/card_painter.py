"""The painting of model cards."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontMetrics, QPainter, QPen

from longbrush.core.library.models.catalogue import family_title
from longbrush.core.library.models.filters import ModelCardData
from longbrush.core.library.models.known import KnownModel
from longbrush.state.cards import CardPreviewCache
from longbrush.ui import theme
from longbrush_agent.contract.files import format_size
from longbrush_agent.contract.probe.file import ModelKind

CARD_PX, CARD_HEIGHT_PX = 184, 312
PICTURE_PX, LINE_PX, BADGE_PX, GAP_PX = 220, 17, 20, 8
_CENTRED = int(Qt.AlignmentFlag.AlignCenter)
_WRAPPED = _CENTRED | int(Qt.TextFlag.TextWordWrap)
_LEFT = int(Qt.AlignmentFlag.AlignVCenter)
_ELIDE = Qt.TextElideMode.ElideRight


def card_rect(cell: QRect) -> QRect:
    return cell.adjusted(theme.STEP, theme.STEP, -theme.STEP, -theme.STEP)


def info_rect(cell: QRect) -> QRect:
    """Return the info button's area, where a click shows details without changing the prompt."""
    card = card_rect(cell)
    return QRect(card.right() - 30, card.top() + PICTURE_PX + 2, 28, 28)


def _without_preview(model: KnownModel) -> str:
    """Return the text shown in place of a preview; for an encoder or VAE, its kind and size."""
    if model.info.preview:
        return "Unreadable preview"
    what = {ModelKind.ENCODER: "Text encoder", ModelKind.VAE: "VAE"}.get(model.kind)
    return f"{what}\n{format_size(model.files.size)}" if what else "No preview"


class CardPainter:
    """A painter of cards. `mark` gives a model's in-use badge, and `hosts` its line of hosts."""

    def __init__(
        self,
        previews: CardPreviewCache,
        font: QFont,
        mark: Callable[[KnownModel], str],
        hosts: Callable[[KnownModel], str],
    ) -> None:
        self._previews, self._mark, self._hosts = previews, mark, hosts
        self._small, self._bold = QFont(font), QFont(font)
        self._small.setPixelSize(theme.SMALL_PX)
        self._bold.setPixelSize(theme.BODY_PX)
        self._bold.setWeight(QFont.Weight.DemiBold)
        self._small_metrics, self._bold_metrics = map(QFontMetrics, (self._small, self._bold))
        self.shows_folders = False

    def paint(
        self, painter: QPainter, cell: QRect, card: ModelCardData, selected: bool, hovered: bool
    ) -> None:
        place, mark = card_rect(cell), self._mark(card.model)
        painter.fillRect(place, QColor(theme.RAISED if selected else theme.PANEL))
        picture = QRect(place.x() + 1, place.y() + 1, place.width() - 2, PICTURE_PX)
        self._picture(painter, picture, card)
        self._badges(painter, picture, card.model, mark)
        self._captions(painter, place, card)
        if hovered or selected:
            theme.icon("note").paint(painter, info_rect(cell).adjusted(6, 6, -6, -6))
        edge = (
            theme.ACCENT
            if mark
            else theme.TEXT
            if selected
            else theme.MUTED
            if hovered
            else theme.RAISED
        )
        painter.setPen(QPen(QColor(edge), 1))
        painter.drawRect(place.adjusted(0, 0, -1, -1))

    def _picture(self, painter: QPainter, place: QRect, card: ModelCardData) -> None:
        painter.fillRect(place, QColor(theme.WELL))
        ratio = painter.device().devicePixelRatio()
        # In steps, so that dragging the window's edge does not decode them all at every pixel.
        room = QSize(place.width() // 16 * 16, place.height())
        image = self._previews.get(card.model, room * ratio)
        if image is not None and not image.isNull():
            target = QRect(place.topLeft(), image.size() / ratio)
            target.moveCenter(place.center())
            painter.setOpacity(0.14 if card.misfit else 1)
            painter.drawImage(target, image)
            painter.setOpacity(1)
        elif image is not None and not card.misfit:
            painter.setFont(self._small)
            painter.setPen(QColor(theme.MUTED))
            painter.drawText(place, _CENTRED, _without_preview(card.model))
        if card.misfit:
            painter.setFont(self._small)
            painter.setPen(QColor(theme.TEXT))
            painter.drawText(place.adjusted(12, 28, -12, -28), _WRAPPED, card.misfit)

    def _badges(self, painter: QPainter, picture: QRect, model: KnownModel, mark: str) -> None:
        def badge(text: str, right: bool, top: int, lit: bool = False) -> None:
            text = self._small_metrics.elidedText(text, _ELIDE, inner.width() - (12 if lit else 56))
            width = self._small_metrics.horizontalAdvance(text) + 12
            place = QRect(inner.x(), top, width, BADGE_PX)
            if right:
                place.moveRight(inner.right())
            painter.fillRect(place, QColor(theme.ACCENT if lit else theme.PANEL))
            painter.setPen(QColor(theme.WELL if lit else theme.TEXT))
            painter.drawText(place, _CENTRED, text)

        inner = picture.adjusted(theme.STEP, theme.STEP, -theme.STEP, -theme.STEP)
        painter.setFont(self._small)
        badge(family_title(model) or model.label, False, inner.top())
        if model.kind == ModelKind.LORA:
            badge(f"×{model.preferred_weight:g}", True, inner.top())
        if mark:
            badge(mark, False, inner.bottom() - BADGE_PX + 1, lit=True)

    def _captions(self, painter: QPainter, card_place: QRect, card: ModelCardData) -> None:
        model, about = card.model, card.model.info
        top, width = card_place.y() + PICTURE_PX + GAP_PX, card_place.width() - 2 * GAP_PX
        line = QRect(card_place.x() + GAP_PX, top, width, LINE_PX)
        name = f"★ {model.name}" if model.edits.favourite else model.name
        painter.setFont(self._bold)
        painter.setPen(QColor(theme.MUTED if card.misfit else theme.TEXT))
        painter.drawText(line, _LEFT, self._bold_metrics.elidedText(name, _ELIDE, width - 24))
        notes = f"In {Path(model.source).parent.name}" if self.shows_folders else about.notes
        lines = (", ".join(about.triggers[:12]), notes or about.title, self._hosts(model))
        painter.setFont(self._small)
        for number, text in enumerate(lines):
            line.translate(0, LINE_PX + (number == 0))
            painter.setPen(QColor(theme.MUTED if number or card.misfit else theme.TEXT))
            words = " ".join(text[:80].split())
            painter.drawText(line, _LEFT, self._small_metrics.elidedText(words, _ELIDE, width))

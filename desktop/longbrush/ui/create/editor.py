"""The prompt and negative prompt boxes, with their errors, styles, LoRA sliders and preview."""

import html

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QWidget

from longbrush.core.library.models.known import KnownModel
from longbrush.core.recipes.prompting.dynamic import IN_NEGATIVE
from longbrush.core.recipes.prompting.edits import appended, escape_trigger
from longbrush.core.recipes.prompting.review import PREVIEWS, PromptQuery, PromptReview
from longbrush.state.editor import EditorState
from longbrush.ui.create.loras import LoraRows
from longbrush.ui.create.prompt import PromptEdit
from longbrush.ui.layouts import STRETCH, CollapsibleSection, column, frame, row
from longbrush.ui.shortcuts import add_shortcut
from longbrush.ui.widgets import ElidedLabel, button, icon_button, label, show_text

REVIEW_DELAY_MS = 30
REASON_DELAY_MS = 700  # a bracket is unclosed for a moment whenever one is typed
MAX_PREVIEW_CHARS = 300
REASON_LINES = 3


class PromptPanel(QWidget):
    """The two boxes and their error. `extras` has the rest, for its owner to place."""

    changed = Signal()

    def __init__(self, state: EditorState) -> None:
        super().__init__()
        self._state = state
        self._context: tuple[KnownModel, int, int | None, int] | None = None
        self._problem, self._skipped = "", 0
        self.styles: tuple[str, ...] = ()
        self.prompt = PromptEdit("Prompt", state, lines=4, is_negative=False)
        self.negative = PromptEdit("Negative prompt", state, lines=2, is_negative=True)
        self.negative.setPlaceholderText("Negative prompt: what to keep out")
        self.loras = LoraRows(self.prompt)
        self.reason = label(kind="failure", wrap=True)
        self.style_names = ElidedLabel()
        drop = icon_button("close", "Use no style", lambda: self.set_styles(()))
        self.loras.tab_after = drop
        self._style_row = frame(row(label("Styles", "muted"), self.style_names, drop))
        self.expansions = label(kind="muted", wrap=True)
        self.more = button("Show others", self._show_others, "quiet")
        expansions = column(self.expansions, row(self.more, STRETCH), gap=1)
        self.preview = CollapsibleSection("Preview", expansions)
        self._review_timer = QTimer(self, singleShot=True, interval=REVIEW_DELAY_MS)
        self._reason_timer = QTimer(self, singleShot=True, interval=REASON_DELAY_MS)
        self._lay_out()
        self._wire()

    def _lay_out(self) -> None:
        self.setLayout(column(self.prompt, self.negative, self.reason))
        self.extras = column(self._style_row, self.loras, self.preview)
        for each in (self.reason, self._style_row, self.preview):
            each.hide()
        self.reason.setAlignment(Qt.AlignmentFlag.AlignTop)

    def limit_height(self, column_px: int) -> None:
        """Keep to under half of a column of this height, so that the settings have room."""
        self.prompt.limit_height(column_px * 0.18)
        self.negative.limit_height(column_px * 0.06)
        self.reason.setMaximumHeight(REASON_LINES * self.fontMetrics().lineSpacing())

    def _wire(self) -> None:
        self._review_timer.timeout.connect(self._request_review)
        self._reason_timer.timeout.connect(self._show_reason)
        self._state.reviewed.connect(self._show_review)
        for box in (self.prompt, self.negative):
            box.edited.connect(self.changed)
            box.cursorPositionChanged.connect(self._reason_timer.start)
            box.typing_changed.connect(self._reason_timer.start)
        self.changed.connect(self._review_timer.start)
        add_shortcut(self, "Next mistake", self._select_next_mistake, "F8", anywhere=True)

    def set_context(
        self, model: KnownModel, steps: int, seed: int | None, hires_steps: int = 0
    ) -> None:
        """Set the model, steps and seed with which the prompt is analysed."""
        self._context = model, steps, seed, hires_steps
        self._review_timer.start()

    def set_styles(self, names: tuple[str, ...]) -> None:
        self.styles = names
        self.style_names.setText(", ".join(names))
        self._style_row.setVisible(bool(names))
        self.changed.emit()

    def write(self, prompt: str, negative: str, styles: tuple[str, ...] = ()) -> None:
        self.prompt.rewrite(prompt)
        self.negative.rewrite(negative)
        self.set_styles(styles)

    def append(self, words: str) -> None:
        self.prompt.rewrite(appended(self.prompt.text, escape_trigger(words)))

    def _request_review(self) -> None:
        if self._context:
            model, steps, seed, hires_steps = self._context
            texts = self.prompt.text, self.negative.text
            first = self._skipped if seed is None else seed
            query = PromptQuery(*texts, self.styles, model, steps, first, hires_steps)
            self._state.request_review(query)

    def _show_others(self) -> None:
        self._skipped += PREVIEWS
        self._request_review()

    def _show_review(self, review: PromptReview) -> None:
        question = review.question
        if (question.prompt, question.negative) != (self.prompt.text, self.negative.text):
            return
        self.prompt.show_analysis(review.prompt, question.model)
        self.negative.show_analysis(review.negative, question.model)
        self.loras.show_mistakes()
        self._show_expansions(review)
        self._problem = review.problem
        if self.reason.isHidden():
            self._reason_timer.start()
        else:
            self._show_reason()

    def _show_expansions(self, review: PromptReview) -> None:
        is_random = self._context is not None and self._context[2] is None
        varies, lines = len(review.expansions) > 1, []
        for seed, prompt, negative in review.expansions:
            line = f"Seed {seed}: {_short(prompt)}" if varies else _short(prompt)
            if negative != review.question.negative:
                line += f"\nNegative: {_short(negative)}"
            lines.append(line)
        self.expansions.setText("\n\n".join(lines))
        self.preview.summary.setText(_short(review.expansions[0][1]) if lines else "")
        self.more.setVisible(varies and is_random)
        self.preview.setVisible(bool(lines))

    def _show_reason(self) -> None:
        """Explain the mistake at the cursor, or else the most severe one."""
        found = [
            (span not in box.mistakes_at(box.textCursor()) if box.hasFocus() else True, span, where)
            for box, where in ((self.prompt, ""), (self.negative, IN_NEGATIVE))
            for span in box.mistakes[:100]
        ]
        found.sort(key=lambda each: (each[0], each[1].kind != "error"))
        reasons = [self._problem] if self._problem else []
        reasons += [where + span.message for _, span, where in found]
        others = len(set(reasons)) - 1
        more = f" ({others} more: F8 goes to the next.)" if others > 0 else ""
        show_text(self.reason, reasons[0] + more if reasons else "")
        self.reason.setToolTip(f"<p>{html.escape(self.reason.text())}</p>")

    def _select_next_mistake(self) -> None:
        boxes = (self.prompt, self.negative)
        side = int(self.negative.hasFocus())
        places = [(n, s.start, s.end) for n, box in enumerate(boxes) for s in box.mistakes]
        now = (side, *boxes[side].selected()[1:])
        for side, start, end in ([each for each in places if each > now] or places)[:1]:
            boxes[side].setFocus()
            boxes[side].select(start, end)
            self._show_reason()


def _short(text: str) -> str:
    words = " ".join(text.split())
    return words if len(words) <= MAX_PREVIEW_CHARS else f"{words[:MAX_PREVIEW_CHARS]}…"

"""The form for spot lanes: cloud, GPU, count and spending limits."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QDialog, QLayout, QLineEdit, QWidget

from longbrush.core.bulk.request import SpotRequest
from longbrush.core.studio import Studio
from longbrush.state.background import Background
from longbrush.ui.bulk.content import BOX_PX
from longbrush.ui.bulk.keys import BucketDialog, LaneKeyDialog
from longbrush.ui.inputs import narrow_combo, number_box
from longbrush.ui.layouts import STRETCH, LayoutItem, column, frame, row
from longbrush.ui.widgets import button, label, named
from longbrush_agent.contract.fleet import MAX_CAP, MAX_LANES, Cloud
from longbrush_agent.contract.lane_clouds import LANE_CLOUDS

DEFAULT_LANES, DEFAULT_CEILING = 8, 0.35
TITLE_PX = 100


def _field(title: str, control: QWidget, *rest: LayoutItem) -> QLayout:
    (name := label(title)).setFixedWidth(TITLE_PX)
    return row(name, named(control, title), *rest)


class LanesForm(QWidget):
    changed = Signal()
    keys_changed = Signal()

    def __init__(self, studio: Studio, background: Background) -> None:
        super().__init__()
        self._studio, self._background = studio, background
        self.dialog: QDialog | None = None
        self.cloud = narrow_combo({key: cloud.title for key, cloud in LANE_CLOUDS.items()})
        self.gpu = narrow_combo()
        self.gpu.setEditable(True)
        self.lanes = number_box(1, MAX_LANES)
        self.ceiling = number_box(0.001, 100, 0.05, decimals=3)
        self.cap = number_box(0, MAX_CAP, decimals=2)
        self.cap.setSpecialValueText("Required")
        self.lanes.setValue(DEFAULT_LANES)
        self.ceiling.setValue(DEFAULT_CEILING)
        self.anywhere = QCheckBox("Outside data centres too")
        self.python = QLineEdit(placeholderText="One with the engine, or none to install it")
        self.bucket, self.key = button("Bucket…", self._ask_bucket), button("Key…", self._ask_key)
        self._python_row = frame(_field("Python", self.python))
        self.setLayout(
            column(
                _field("Cloud", self.cloud, self.key, self.bucket),
                _field("GPU", self.gpu, self.anywhere),
                self._python_row,
                _field("Machines", self.lanes, STRETCH),
                _field("Maximum price", self.ceiling, label("$ an hour, each", "muted"), STRETCH),
                _field("Cap", self.cap, label("$ for the whole render", "muted"), STRETCH),
            )
        )
        self._on_cloud_changed()
        for box in (self.lanes, self.ceiling, self.cap):
            box.setFixedWidth(BOX_PX)
            box.valueChanged.connect(self.changed)
        self.cloud.currentIndexChanged.connect(self._on_cloud_changed)
        for signal in (self.gpu.currentTextChanged, self.anywhere.toggled, self.python.textChanged):
            signal.connect(self.changed)

    def set_chosen(self, chosen: bool) -> None:
        self.setEnabled(chosen)

    def prefer(self, clouds: list[Cloud]) -> None:
        """Choose the first of these clouds that has a key of its own, if any does."""
        if cloud := next((each for each in clouds if LANE_CLOUDS[each].fields), None):
            self.cloud.setCurrentIndex(self.cloud.findData(cloud))

    def request(self) -> SpotRequest:
        cloud = self.cloud.currentData()
        return SpotRequest(
            cloud,
            self.gpu.currentText().replace(" ", ""),
            int(self.lanes.value()),
            self.ceiling.value(),
            self.cap.value(),
            self.anywhere.isChecked() and LANE_CLOUDS[cloud].is_marketplace,
            (self.python.text().strip() or None) if LANE_CLOUDS[cloud].is_own_cluster else None,
        )

    def _on_cloud_changed(self) -> None:
        cloud = LANE_CLOUDS[self.cloud.currentData()]
        self.gpu.clear()
        self.gpu.addItems(cloud.gpus)
        self.anywhere.setVisible(cloud.is_marketplace)
        self._python_row.setVisible(cloud.is_own_cluster)
        self.key.setEnabled(bool(cloud.fields))
        self.changed.emit()

    def _ask_bucket(self) -> None:
        self._open(BucketDialog(self._studio, self._background, self))

    def _ask_key(self) -> None:
        self._open(LaneKeyDialog(self._studio, self._background, self.cloud.currentData(), self))

    def _open(self, dialog: QDialog) -> None:
        self.dialog = dialog
        dialog.finished.connect(self.keys_changed)  # without a keyring, it is never accepted
        dialog.finished.connect(self.changed)
        dialog.open()

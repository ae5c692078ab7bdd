"""The dialog that adds or edits a host by its SSH line, and then sets it up."""

from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QDialog, QLabel, QLayout, QLineEdit, QWidget

from longbrush.core.hosts.sshline import EXAMPLE, parse_ssh_line
from longbrush.core.hosts.store import Host
from longbrush.core.names import numbered
from longbrush.core.renting.wording import UNGUARDED
from longbrush.core.setup.host_setup import SetupResult
from longbrush.state.hosts import HostsState
from longbrush.ui.checklist import SetupChecklist
from longbrush.ui.hosts.auth import AuthPanel
from longbrush.ui.hosts.wording import REMEDY_LABELS, describe_devices, host_in_sentence, host_title
from longbrush.ui.layouts import STRETCH, CollapsibleSection, column, frame, lay_out_dialog, row
from longbrush.ui.widgets import button, label, named, show_text, styled
from longbrush_agent.contract.errors import LongbrushError

LINE_HELP = "Paste the line that your provider shows, or type a name from ~/.ssh/config."
WIDTH_PX = 620


class HostDialog(QDialog):
    def __init__(self, hosts: HostsState, host: Host | None, parent: QWidget) -> None:
        super().__init__(parent)
        self._hosts = hosts
        self._is_new = host is None
        host = host or Host(_free_name(hosts))
        self.line = named(QLineEdit(host.line, placeholderText=EXAMPLE), "SSH line")
        self.name = named(QLineEdit(host.name), "Name")
        self.name.setEnabled(self._is_new)
        self.python, self.workdir = QLineEdit(host.python or ""), QLineEdit(host.workdir or "")
        self.python.setPlaceholderText("Found or installed by Longbrush")
        self.workdir.setPlaceholderText("/workspace/longbrush, or else ~/.longbrush")
        self._title = label(
            "Connect to a machine" if self._is_new else f"Edit {host.name}", "title"
        )
        self._line_note = label(LINE_HELP, "muted", wrap=True)
        self.checklist, self.question = SetupChecklist(), AuthPanel(hosts)
        self._test_picture, self.outcome = QLabel(), label(wrap=True)
        self._back = button("Back", self._show_form)
        self._close = button("Cancel", self.reject)
        self.go = button("Connect", self._advance, default=True)
        self._form = frame(self._form_layout())
        self._lay_out()
        self.line.textChanged.connect(self._check_line)
        self.question.answered.connect(self.set_up)
        self._show_form()

    def _form_layout(self) -> QLayout:
        python = label("Python on the machine, to use as it is"), self.python
        folder = label("Its work folder, for models and uncollected pictures"), self.workdir
        advanced = CollapsibleSection("Advanced", column(*python, *folder))
        advanced.summary.setText("Which Python, and which folder")
        line = column(label("SSH line", "heading"), self.line, self._line_note)
        return column(line, column(label("Name", "heading"), self.name), advanced, gap=4)

    def _lay_out(self) -> None:
        outcome = row(self._test_picture, self.outcome, gap=4, grow=1)
        buttons = row(self._back, STRETCH, self._close, self.go)
        parts = self._title, self._form, self.checklist, self.question, outcome, buttons
        lay_out_dialog(self, self._title.text(), *parts, width_px=WIDTH_PX)

    def set_up(self) -> None:
        name = self.name.text().strip()
        self._title.setText(f"Set up {host_in_sentence(name)}")
        self._show_only(self.checklist, self._close)
        self._close.setText("Close")
        self.checklist.start()
        self._hosts.set_up(name, self.checklist.report, self._succeed, self._fail)

    def _show_only(self, *shown: QWidget) -> None:
        parts = (self._form, self.checklist, self.question, self._test_picture, self.outcome)
        for widget in (*parts, self._back, self._close, self.go):
            widget.setVisible(widget in shown)

    def _show_form(self) -> None:
        self._show_only(self._form, self._close, self.go)
        self.go.setText("Connect")
        self.line.setFocus()

    def _check_line(self) -> None:
        text = LINE_HELP
        if self.line.text().strip():
            try:
                text = " ".join(parse_ssh_line(self.line.text()).warnings) or text
            except LongbrushError as error:
                text = error.problem.message
        self._line_note.setText(text)

    def _advance(self) -> None:
        if not self._form.isVisibleTo(self):
            (self.accept if self._test_picture.isVisibleTo(self) else self.set_up)()
            return
        python, workdir = self.python.text().strip(), self.workdir.text().strip()
        host = Host(self.name.text().strip(), self.line.text(), python=python, workdir=workdir)
        self.go.setEnabled(False)
        self._hosts.save(host, self._is_new, self._saved, self._refused)

    def _saved(self, warnings: list[str]) -> None:
        self._is_new = False
        self.name.setEnabled(False)
        self.go.setEnabled(True)
        self.set_up()

    def _refused(self, error: LongbrushError) -> None:
        self.go.setEnabled(True)
        show_text(self.outcome, str(error), "failure")

    def _fail(self, error: LongbrushError) -> None:
        name = self.name.text().strip()
        host = self._hosts.host(name)
        back = [] if host and host.is_local else [self._back]
        if type(error) in REMEDY_LABELS:
            self._show_only(self.checklist, self._close, *back)
            self.question.ask(name, error)
            return
        self.checklist.end("failed")
        self._show_only(self.checklist, self._close, self.go, *back)
        self.go.setText("Try again")
        self._refused(error)

    def _succeed(self, result: SetupResult) -> None:
        name = self.name.text().strip()
        self.checklist.end("done")
        picture = QPixmap()
        picture.loadFromData(result.picture)
        self._test_picture.setPixmap(picture)
        devices = f" on {describe_devices(result.devices)}" if result.devices else ""
        lines = [f"{host_title(name)} is ready: it drew this blue square{devices}."]
        lines += [device.warning for device in result.devices if device.warning]
        lines += result.warnings
        if (host := self._hosts.host(name)) and not host.is_local and not host.rental:
            lines.append(UNGUARDED)
        styled(self.outcome, "").setText("\n".join(lines))
        self._show_only(self.checklist, self._test_picture, self.outcome, self.go)
        self.go.setText("Start drawing")
        self.go.setFocus()
        self._hosts.select(name)


def _free_name(hosts: HostsState) -> str:
    return next(name for name in numbered("My GPU", "{} {}") if hosts.host(name) is None)

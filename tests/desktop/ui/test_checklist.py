from longbrush.core.hosts.stages import FETCHED, NOT_FETCHED, STOP_UNCONFIRMED, SetupStage
from longbrush.ui.checklist import SetupChecklist
from longbrush.ui.theme import icon


def marked(checklist, stage):
    shown = checklist._marks[stage].pixmap().toImage()
    names = ("waiting", "working", "done", "failed")
    return next(name for name in names if icon(name).pixmap(16).toImage() == shown)


def test_the_models_row_advances_apart_from_the_others(qtbot):
    qtbot.addWidget(checklist := SetupChecklist())
    checklist.start()
    checklist.report(SetupStage.PACKAGES, "Installing with uv")
    assert not checklist._titles[SetupStage.MODEL].isVisibleTo(checklist)

    checklist.report(SetupStage.MODEL, "Downloading SDXL: 1.0 GB of 6.9 GB")
    assert checklist._titles[SetupStage.MODEL].isVisibleTo(checklist)
    stages = (SetupStage.PACKAGES, SetupStage.TEST, SetupStage.MODEL)
    assert [marked(checklist, it) for it in stages] == ["working", "waiting", "working"]

    checklist.report(SetupStage.TEST, "")
    checklist.end("done")
    assert [marked(checklist, it) for it in stages] == ["done", "done", "working"]
    for detail, mark in ((f"{FETCHED} SDXL", "done"), (f"{NOT_FETCHED} SDXL.", "failed")):
        checklist.report(SetupStage.MODEL, detail)
        assert [marked(checklist, it) for it in stages] == ["done", "done", mark]


def test_an_unconfirmed_auto_stop_gets_no_tick(qtbot):
    qtbot.addWidget(checklist := SetupChecklist(SetupStage))
    for detail, mark in ((STOP_UNCONFIRMED, "failed"), ("Stops itself after 15 idle min", "done")):
        checklist.start()
        checklist.report(SetupStage.GUARD, detail)
        checklist.report(SetupStage.TEST, "")
        assert marked(checklist, SetupStage.GUARD) == mark

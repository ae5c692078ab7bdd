"""Reusing a picture that was made from another."""

from msgspec.structs import replace

from longbrush.core.recipes.finishing import FinishMode
from tests.support.canvas import drawn


def test_it_keeps_its_parent_and_a_size_too_large_for_one_pass(user, monkeypatch):
    controls, restoring = user.window.controls, user.window.controls.restore_bar
    user.generate("blue square on white")
    first = user.sees("blue square on white")
    user.click(user.window.preview.finish_buttons[FinishMode.REDRAW])
    (child,) = drawn(user)

    user.click(user.window.centre.results_tab)
    controls.reuse(child.recipe)
    user.wait(lambda: restoring.carried.start)
    user.generate("red square on white")
    assert user.sees("red square on white").parent == child.parent == first.id

    asked = []
    monkeypatch.setattr(user.workspace.jobs, "submit", asked.append)
    tiles = replace(child.recipe.source, mode="tiles", part_side=64)
    controls.reuse(replace(child.recipe, source=tiles, width=9728, height=6656))
    user.wait(lambda: restoring.carried.start.mode == "tiles")
    controls.generate()
    user.click(restoring.drop)
    controls.generate()
    assert (asked[0].size, asked[0].parent) == ((9728, 6656), child.recipe.parent)
    assert (asked[1].start, asked[1].parent) == (None, None)

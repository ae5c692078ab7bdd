"""What a mask file marks, whatever the picture shows and however large the area is."""

import io
import re

import pytest
from PIL import Image, ImageChops

from longbrush.core.library.pictures.inputs import open_mask
from longbrush_agent.contract.errors import LongbrushError

SIZE = (1024, 1024)
BOXES = {"speck": (500, 500, 528, 528), "corner": (0, 0, 300, 200), "most": (20, 0, 1024, 1000)}


def with_box(picture, box, colour):
    picture = picture.convert("RGBA")
    picture.paste(colour, box)
    return picture


def flat(colour):
    return Image.new("RGBA", SIZE, colour)


def photo():
    ramp = Image.linear_gradient("L").resize(SIZE)
    return Image.merge("RGB", [ramp, ramp.rotate(90), ImageChops.invert(ramp)])


PICTURES = {
    "photo": photo,
    "grey photo": lambda: photo().convert("L"),
    "drawing": lambda: with_box(flat("white"), (0, 1010, 1024, 1014), "black"),
    "night": lambda: with_box(flat((4, 4, 9)), (4, 1004, 12, 1012), "yellow"),
}
FORMS = {
    "white on black": lambda picture, box: with_box(flat("black"), box, "white").convert("1"),
    "holes": lambda picture, box: with_box(picture, box, (0, 0, 0, 0)),
    "paint": lambda picture, box: with_box(flat((0, 0, 0, 0)), box, (200, 0, 90, 255)),
    "faint paint": lambda picture, box: with_box(flat((9, 9, 9, 0)), box, (200, 0, 90, 100)),
}


@pytest.fixture
def read(tmp_path):
    def read(picture, mask, name="mask.png", start="start.png"):
        picture.convert("RGB").save(tmp_path / start, compress_level=1)
        mask.save(tmp_path / name, compress_level=1)
        area, _, warning = open_mask(tmp_path / name, SIZE, tmp_path / start)
        return area.getbbox(), warning

    return read


@pytest.mark.parametrize(
    ("form", "box"),
    [(form, box) for form in FORMS for box in BOXES if box != "most" or "paint" not in form],
)
@pytest.mark.parametrize("shown", PICTURES)
def test_the_form_alone_decides(read, shown, form, box):
    picture = PICTURES[shown]()
    assert read(picture, FORMS[form](picture, BOXES[box])) == (BOXES[box], "")


def test_a_copy_may_be_compressed_smaller_or_in_a_palette(read):
    box, holes = BOXES["corner"], FORMS["holes"](photo(), BOXES["corner"])
    assert read(photo(), holes, "mask.webp", "start.jpg") == (box, "")
    assert read(photo(), holes.reduce(2)) == ((0, 0, 150, 100), "")
    grey = FORMS["holes"](photo().convert("L"), box)
    assert read(photo().convert("L"), grey.convert("LA")) == (box, "")
    drawing = PICTURES["drawing"]()
    assert read(drawing, FORMS["holes"](drawing, box).quantize()) == (box, "")


@pytest.mark.parametrize(
    ("picture", "ground", "mark", "cause"),
    [
        (flat("blue"), flat("blue"), (0, 0, 0, 0), "could be .* transparent part"),
        (photo(), flat("black"), (0, 0, 0, 0), "could be .* transparent part"),
        (flat("white"), flat((0, 0, 0, 0)), "white", "could be .* painted part"),
        (flat("blue"), photo(), (0, 0, 0, 0), "neither .* transparent part"),
        (photo(), with_box(flat("black"), (0, 0, 9, 9), 0), "white", "neither .* white part"),
        (photo(), flat("black"), "red", "in colour and has no transparency"),
    ],
    ids=range(6),
)
def test_an_ambiguous_mask_is_named_with_the_cause(read, picture, ground, mark, cause):
    box, warning = read(picture, with_box(ground, BOXES["speck"], mark))
    assert box == BOXES["speck"]
    assert re.match(f"The mask mask.png .*{cause}.*white on black", warning)


def test_paint_over_most_of_a_layer_is_ambiguous_too(read):
    box, warning = read(photo(), FORMS["paint"](photo(), (0, 0, 1024, 700)))
    assert (box, "Its painted part is redrawn" in warning) == ((0, 0, 1024, 700), True)


def test_holes_that_were_lost_in_saving_are_noticed(read):
    grey = photo().convert("L")
    lost = with_box(grey, BOXES["speck"], "white").convert("RGB")
    assert "looks like the picture itself" in read(grey, lost, "mask.jpg")[1]


@pytest.mark.parametrize("colour", ["black", (0, 0, 0, 0)])
def test_a_mask_that_marks_nothing_is_refused(colour):
    flat(colour).save(file := io.BytesIO(), "PNG")
    with pytest.raises(LongbrushError, match="empty"):
        open_mask(file.getvalue(), SIZE, None)

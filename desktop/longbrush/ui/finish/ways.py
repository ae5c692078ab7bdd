"""The label, description and defaults of each finishing mode."""

from typing import NamedTuple

from longbrush.core.jobs.finishing import USUAL_VARIATION, Finish
from longbrush.core.jobs.request import USUAL_STRENGTHS


class Way(NamedTuple):
    name: str
    meaning: str
    strength: float | None
    pictures: int | None = 1  # None where more than one makes no sense


WAYS = {
    Finish.VARY: Way("Vary", "Draw near relatives of this picture.", USUAL_VARIATION, 4),
    Finish.REDRAW: Way(
        "Redraw",
        "Start from this picture, with the same prompt or another.",
        USUAL_STRENGTHS["img2img"],
    ),
    Finish.INPAINT: Way(
        "Inpaint",
        "Paint over what to redraw. The rest stays exactly as it is.",
        USUAL_STRENGTHS["inpaint"],
    ),
    Finish.HIRES: Way(
        "Hires",
        "Enlarge it, and draw it again whole to add detail.",
        USUAL_STRENGTHS["hires"],
        None,
    ),
    Finish.UPSCALE: Way(
        "Upscale",
        "Enlarge it to print size, drawing it tile by tile.",
        USUAL_STRENGTHS["tiles"],
        None,
    ),
    Finish.EDIT: Way("Edit", "Say what to change, and FLUX.2 klein works from this picture.", None),
}

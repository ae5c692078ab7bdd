"""Names the board of a bulk render that was given none."""

import re
import textwrap

from longbrush.core.jobs.wording import job_title
from longbrush.core.library.library import Library

SUBJECT_CHARS = 40


def default_board(library: Library, subject: str) -> str:
    """Return a name like "Bulk 7: a red fox". The number tells it apart even when it is elided."""
    titles = map(job_title, library.jobs.bulk_renders())
    taken = (int(found[1]) for it in titles if (found := re.match(r"Bulk (\d{1,9})(:|$)", it)))
    number = max(taken, default=0) + 1
    words = re.findall(r"[^\W_]+", re.sub(r"<[^<>]*>|:[\d.]+", " ", subject[:1000]))
    start = next(iter(textwrap.wrap(" ".join(words), SUBJECT_CHARS)), "")
    return f"Bulk {number}: {start}" if start else f"Bulk {number}"

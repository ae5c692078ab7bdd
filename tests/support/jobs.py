"""Jobs that are stored without connecting to their machine."""

from longbrush.core.jobs.queueing import store_job
from longbrush.core.recipes.draft import draft_job
from longbrush.core.recipes.request import Request


def queued(desk, prompt, host="local", **settings):
    library = desk.studio.library
    return store_job(
        library, draft_job(library, Request(prompt, model="practice", **settings)), host
    )

import threading

from longbrush.core.hosts.connector import make_hello
from longbrush.core.library.models.remote import add_for_hosts
from longbrush.core.library.sites.links import files_at
from longbrush.core.recipes.fetching import draft_fetch
from longbrush.core.sync import uploader
from longbrush_agent.contract.protocol import HostJobState, JobStatus
from tests.support.loras import lora_bytes
from tests.support.waiting import wait_until


def test_a_site_that_never_signs_an_address_ends_the_job(desk, civitai, monkeypatch):
    monkeypatch.setattr(uploader, "MAX_RETRY_S", 0)
    monkeypatch.setattr(uploader, "MAX_SITE_FAILURES", 1)
    library, link = desk.studio.library, civitai.publish("ink.safetensors", lora_bytes())
    model = add_for_hosts(library.models, files_at(link, library.models.tokens)[0])
    job = library.jobs.add(draft_fetch(library, model).job, "local")
    desk.studio.connector.attach("local", make_hello(library.id)).close()
    civitai.refusals = [429] * 10
    sender = uploader.ModelUploader(desk.studio, "local", threading.Event())

    def failed():
        sender.poll(JobStatus(job.id, 0, HostJobState.FETCHING))
        return library.jobs.get(job.id).problem

    problem = wait_until(failed, "the job to be given up")
    assert "429" in problem.message and not problem.transient

"""Jobs whose files have real models' sizes, and do not exist."""

import secrets

from msgspec.structs import replace

from longbrush_agent.contract.plan import Manifest, ModelFile
from longbrush_agent.contract.recipe import Encoder, Lora, ModelRef
from tests.support.models import job


def sized_job(family, main_gb, hub_text_gb=0, encoder_gb=0, lora_gb=0, url=None, **changes):
    def file(path, size_gb):
        return ModelFile(path, round(size_gb * 1e9), secrets.token_hex(32), url)

    main, encoder, lora = (file("main.safetensors", gb) for gb in (main_gb, encoder_gb, lora_gb))
    text = file("text_encoder_2/model.safetensors", hub_text_gb)
    facts = {
        "model": ModelRef("big", family, main.sha256),
        "encoders": (Encoder("t5", encoder.sha256, "text_encoder_2"),) if encoder_gb else (),
        "loras": (Lora("ink", lora.sha256, 1, 1),) if lora_gb else (),
        "width": 1024,
        "height": 1024,
    }
    groups = ([each for each in files if each.size] for files in ((main, text), [encoder], [lora]))
    manifests = tuple(Manifest(tuple(files)) for files in groups if files)
    return replace(job(1, **facts | changes), manifests=manifests)

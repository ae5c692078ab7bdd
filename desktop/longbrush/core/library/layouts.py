"""The folders in which ComfyUI, Forge, A1111 and Stability Matrix keep each kind of model."""

import re
from pathlib import Path

# Names are compared in lower case, with letters and digits only.
_RUN = re.compile(
    r"checkpoints|stablediffusion|diffusionmodels|unet|diffusers|textencoders?|clip|vae"
    r"|loras?|lycoris|embeddings|textualinversion"
)
_NOT_RUN = re.compile(
    r"controlnet(preprocessor)?|t2iadapter|(invoke)?ipadapters?(15|xl)?|(invoke)?clipvision"
    r"|stylemodels|gligen|photomaker|modelpatches|hypernetworks?|vaeapprox|approxvae|vaetaesd"
    r"|(latent)?upscalemodels|(real)?esrgan|bsrgan|swinir|scunet|ldsr|gfpgan|codeformer"
    r"|facerestoremodels|insightface|ultralytics|sams|adetailer|afterdetailer|deepbooru"
    r"|(torch)?deepdanbooru|blip|karlo|svd|z123|promptexpansion|classifiers|audioencoders"
    r"|frameinterpolation|backgroundremoval|animatediffmodels|customnodes|extensions|repositories"
)
PROGRAM_FOLDERS = ("site-packages", "node_modules", "__pycache__")


def unused_folder(root: Path, path: Path) -> str | None:
    """The name of the folder under `root` which shows that Longbrush does not run this file.
    The outermost known folder decides, so `loras/controlnet` holds LoRAs."""
    if _RUN.fullmatch(_plain(root.name)):
        return None
    for name in path.relative_to(root).parts[:-1]:
        if _RUN.fullmatch(_plain(name)):
            return None
        if _NOT_RUN.fullmatch(_plain(name)):
            return name
    return None


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())

"""Civitai's web API on loopback, with replies in the shapes that its documentation gives."""

import hashlib
import json
from urllib.parse import parse_qs, urlsplit

from tests.support.hub import Site, reply
from tests.support.loras import picture_bytes

MODEL_ID = 40


class Civitai(Site):
    """One model, with a version for each call of `publish`."""

    def __init__(self):
        super().__init__()
        self.token = "0123456789abcdef"
        self.needs_token = True
        self.title = "Ink Wash"
        self.versions = []
        self.refusals = []  # statuses for its next requests
        self.hashes_heard = []

    def publish(self, name, data, **changes):
        number = len(self.versions) + 101
        version = {
            "id": number,
            "modelId": MODEL_ID,
            "name": f"v{number - 100}",
            "description": "<p>Use at <b>0.8</b> &amp; enjoy</p>",
            "baseModel": "SD 1.5",
            "trainedWords": ["inkwash, sumi-e"],
            "model": {"name": "Ink Wash", "type": "LORA"},
            "files": [],
            "images": [{"url": f"{self.url}/images/1.png", "nsfwLevel": 1, "type": "image"}],
        }
        self.versions.insert(0, version | changes)
        self.attach(name, data, primary=True)
        return f"https://civitai.com/models/{MODEL_ID}/ink-wash?modelVersionId={number}"

    def attach(self, name, data, primary=False, fp="fp16"):
        self.files[name] = data
        body = data[8 + int.from_bytes(data[:8], "little") :]
        hashes = {"SHA256": _digest(data), "AutoV3": _digest(body)[:12]}
        self.versions[0]["files"].append(
            {
                "id": len(self.files) + 900,
                "name": name,
                "type": "Model",
                "sizeKB": round(len(data) / 1024, 2),
                "metadata": {"format": "SafeTensor", "size": None, "fp": fp},
                "hashes": hashes,
                "primary": primary,
            }
        )

    def _with_hash(self, wanted):
        self.hashes_heard.append(wanted)
        return [
            version
            for version in self.versions
            if any(wanted.upper() in file["hashes"].values() for file in version["files"])
        ]

    def _answer(self, request, signed_in):
        address = urlsplit(request.path)
        route, _, last = address.path.rpartition("/")
        numbered = [version for version in self.versions if str(version["id"]) == last]
        if self.refusals:
            reply(request, self.refusals.pop(0), {"error": "No"})
        elif route == "/images":
            reply(request, 200, picture_bytes("teal"))
        elif request.command == "POST":
            asked = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
            if len(asked) > 100 or any(len(each) != 64 for each in asked):
                reply(request, 400, {"error": "Bad hashes"})
            else:
                reply(request, 200, [found for each in asked for found in self._with_hash(each)])
        elif route.endswith("/by-hash") and (found := self._with_hash(last)):
            reply(request, 200, found[0])
        elif route == "/api/v1/model-versions" and numbered:
            reply(request, 200, numbered[0])
        elif address.path == f"/api/v1/models/{MODEL_ID}":
            bare = [{k: v[k] for k in v.keys() - {"model", "modelId"}} for v in self.versions]
            reply(request, 200, {"id": MODEL_ID, "name": self.title, "modelVersions": bare})
        elif route == "/api/download/models" and numbered:
            self._download(request, signed_in, numbered[0], parse_qs(address.query)["fileId"])
        else:
            reply(request, 404, {"error": "Model not found"})

    def _download(self, request, signed_in, version, file_ids):
        if self.needs_token and not signed_in:
            reply(request, 401, {"error": "Unauthorized"})
        else:
            file = next(file for file in version["files"] if str(file["id"]) in file_ids)
            self._redirect(request, file["name"])


def _digest(data):
    return hashlib.sha256(data).hexdigest().upper()

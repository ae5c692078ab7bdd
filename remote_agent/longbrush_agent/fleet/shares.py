"""Which chunk a lane draws next. Lanes agree through the bucket alone.

A lane draws its own share from the front, and then helps with others from their far ends. Each
chunk is first claimed, create-only, at `claims/WAVE/SHARE/CHUNK`. A share with nothing left to
claim is marked at `spent/WAVE/SHARE`, and `helping/WAVE/LANE` lists a lane's latest chunks of other
shares, for when it comes back from a preemption. All of this only saves work: the controller finds
any chunk that is missing at the end.
"""

import random
from collections.abc import Iterator

from longbrush_agent.fleet.bucket import Bucket
from longbrush_agent.fleet.bucket_layout import CHUNKS, ChunkSplit, sizes_by_number

IN_HAND = 4  # claimed and not stored, at most: the next, one being drawn, and two uploading


class ChunkClaimer:
    def __init__(self, bucket: Bucket, split: ChunkSplit, wave: int, lane: int) -> None:
        self._bucket, self._split, self._wave, self._lane = bucket, split, wave, lane
        self._name = str(lane).encode()
        self._claims = f"claims/{wave}"
        self._note = f"helping/{wave}/{lane}"

    def chunks(self) -> Iterator[int]:
        """Yield this lane's chunks, claiming each only when it is asked for."""
        helped = [int(each) for each in (self._bucket.get(self._note) or b"").split()]
        for share in {chunk % self._split.shares for chunk in helped} - {self._lane}:
            stored = self._stored(share)
            lacking = (c for c in helped if c in self._split.share(share) and c not in stored)
            yield from filter(self._is_mine, lacking)
        unstored, claimed = self._list_share(self._lane)
        for chunk in unstored:
            if self._is_mine(chunk) if chunk in claimed else self._claim(chunk):
                yield chunk
        self._mark_spent(self._lane)
        rng = random.Random(self._lane)
        while others := self._unspent():
            unstored, claimed = self._list_share(share := rng.choice(others))
            for chunk in reversed([each for each in unstored if each not in claimed]):
                self._bucket.put(self._note, b" ".join(b"%d" % n for n in (*helped, chunk)))
                if not self._claim(chunk):
                    break  # its owner has come this far, or another helper is here
                helped = [*helped, chunk][-IN_HAND:]
                yield chunk
            else:
                self._mark_spent(share)

    def _stored(self, share: int) -> dict[int, int]:
        return sizes_by_number(self._bucket, f"{CHUNKS}/{share}")

    def _list_share(self, share: int) -> tuple[list[int], dict[int, int]]:
        claimed = sizes_by_number(self._bucket, f"{self._claims}/{share}")
        stored = self._stored(share)
        return [chunk for chunk in self._split.share(share) if chunk not in stored], claimed

    def _claim(self, chunk: int) -> bool:
        return self._bucket.create(self._split.key(chunk, self._claims), self._name)

    def _is_mine(self, chunk: int) -> bool:
        return self._bucket.get(self._split.key(chunk, self._claims)) == self._name

    def _mark_spent(self, share: int) -> None:
        self._bucket.put(f"spent/{self._wave}/{share}", b"")

    def _unspent(self) -> list[int]:
        spent = sizes_by_number(self._bucket, f"spent/{self._wave}")
        shares = min(self._split.shares, len(self._split.chunks))
        return [share for share in range(shares) if share not in spent]

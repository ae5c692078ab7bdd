"""Lanes on a clock of their own, sharing chunks with the real code through a bucket in memory."""

import heapq
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from longbrush_agent.fleet.shares import ChunkClaimer

REQUEST_S, PAGE = 0.05, 1000


class CountingBucket:
    def __init__(self):
        self.folders, self.requests = defaultdict(dict), Counter()

    def _folder(self, key, kind):
        self.requests[kind] += 1
        return self.folders[key.rpartition("/")[0]]

    def create(self, key, data):
        folder = self._folder(key, "write")
        is_new = key not in folder
        folder.setdefault(key, data)
        return is_new

    def put(self, key, data):
        self._folder(key, "write")[key] = data

    def get(self, key):
        return self._folder(key, "read").get(key)

    def sizes(self, folder):
        self.requests["list"] += 1 + len(self.folders[folder]) // PAGE
        return dict.fromkeys(self.folders[folder], 1)


@dataclass
class Outcome:
    stored: Counter  # how often each chunk was drawn to its end
    repeated: float  # pictures drawn in vain
    preemptions: int
    seconds: float
    ideal_s: float  # had all lanes, with the same preemptions, ended at one moment
    requests: Counter


def race(split, picture_s, preemptions_an_hour, cold_s, seed=1, lanes=None):
    """Speeds run evenly from `picture_s` to three times as long, and are new after a preemption."""
    chance, bucket = random.Random(seed), CountingBucket()
    stored, lives, wasted = Counter(), [], []

    def lane(number):
        now = 0
        while True:
            seconds, now = picture_s * chance.uniform(1, 3), now + cold_s
            dies_at = now + 3600 * chance.expovariate(preemptions_an_hour)
            lives.append((now, dies_at, seconds))
            yield now
            chunks = ChunkClaimer(bucket, split, 1, number).chunks()
            while True:
                before = bucket.requests.total()
                bucket.get("wave")
                if (chunk := next(chunks, None)) is None:
                    return
                now += (bucket.requests.total() - before) * REQUEST_S
                if (done_at := now + len(split.pictures(chunk)) * seconds) > dies_at:
                    wasted.append(max(0, dies_at - now) / seconds)
                    now = max(now, dies_at)
                    break
                yield (now := done_at)
                bucket.get("wave")
                bucket.create(split.key(chunk), b"")
                stored[chunk] += 1
                ends.append(now)

    ends, waiting = [], [(0, number, lane(number)) for number in range(lanes or split.shares)]
    while waiting:
        _, number, running = heapq.heappop(waiting)
        if (at := next(running, None)) is not None:
            heapq.heappush(waiting, (at, number, running))
    low, high = 0, max(ends)
    while high - low > 0.01:
        at = (low + high) / 2
        drawn = sum(max(0, min(at, end) - start) / seconds for start, end, seconds in lives)
        low, high = (at, high) if drawn < split.total else (low, at)
    again = sum((times - 1) * len(split.pictures(chunk)) for chunk, times in stored.items())
    return Outcome(stored, sum(wasted) + again, len(wasted), max(ends), high, bucket.requests)

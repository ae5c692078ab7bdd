import time


def wait_until(condition, what, timeout_s=120, interval_s=0.02):
    """The limit only keeps a broken test from hanging; no test measures time."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(interval_s)
    return value

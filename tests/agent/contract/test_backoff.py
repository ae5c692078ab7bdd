import pytest

from longbrush_agent.contract.backoff import Backoff, TryLaterError
from longbrush_agent.contract.http import retry_after_s


def failing(*errors):
    left = list(errors)

    def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def test_the_last_pause_repeats_and_a_longer_one_can_be_asked_for():
    pauses, errors = [], [TryLaterError("busy", "Busy.", "", asked) for asked in (0, 1, 9, 0)]
    assert Backoff([1, 2]).retry(failing(*errors), TryLaterError, bool, pauses.append) == "done"
    assert pauses == [1, 2, 9, 2]


@pytest.mark.parametrize(
    ("limits", "should_retry", "is_stopped", "tries"),
    [
        ({"retries": 2}, True, False, 3),
        ({"patience_s": 50}, True, False, 4),
        ({}, False, False, 1),
        ({}, True, True, 1),
    ],
)
def test_giving_up_raises_the_last_error(limits, should_retry, is_stopped, tries):
    backoff, attempt = Backoff([1, 2, 3, 100], **limits), failing(*map(KeyError, range(1, 9)))
    with pytest.raises(KeyError, match=str(tries)):
        backoff.retry(attempt, KeyError, lambda error: should_retry, lambda pause_s: is_stopped)


def test_only_new_progress_forgets_the_failures():
    backoff = Backoff([10, 20])
    assert backoff.is_due and backoff.advance(5)
    assert backoff.failed() == 10 and not backoff.is_due
    assert not backoff.advance(5) and backoff.failed() == 20
    assert backoff.advance(6) and backoff.failed() == 10


def test_a_retry_after_of_zero_is_not_an_absent_one():
    assert [retry_after_s(text, 7) for text in ("0", "1.5", None, "soon")] == [0, 2, 7, 7]

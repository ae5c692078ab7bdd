from hypothesis import given
from hypothesis import strategies as st

from longbrush_agent.contract.indices import IndexSet

numbers = st.integers(0, 40)


@given(st.lists(st.one_of(numbers, st.tuples(numbers, numbers))), numbers)
def test_it_behaves_as_a_set(changes, total):
    runs, plain = IndexSet(), set()
    for change in changes:
        if isinstance(change, int):
            runs.discard(change)
            plain.discard(change)
        else:
            runs.update([change])
            plain.update(range(*change))
    assert len(runs) == len(plain)
    assert list(runs.missing(total)) == sorted(set(range(total)) - plain)
    assert len(runs.spans()) == len([n for n in plain if n - 1 not in plain])

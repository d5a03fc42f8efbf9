from hypothesis import given
from hypothesis import strategies as st

from trimtab.core import messages
from trimtab.core.records import Note

BATCH = messages.Batch(3, [(2, bytes(12))], [("a1", Note("k", "hi"))])


def test_round_trip():
    assert messages.decode(messages.encode(BATCH)) == BATCH


@given(st.integers(0, len(messages.encode(BATCH)) - 1))
def test_a_cut_message_is_no_message(length):
    assert messages.decode(messages.encode(BATCH)[:length]) is None


@given(st.binary(max_size=64))
def test_noise_is_no_message(data):
    assert messages.decode(data) is None

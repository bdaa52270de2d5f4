"""Index arithmetic simplifies as it goes, so it is checked against plain integers."""

import ctypes
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convloom.kernels.index import lane
from convloom.kernels.language import Kernel
from convloom.native.jit import Library, object_code
from convloom.native.memory import address
from convloom.native.threads import Entry
from convloom.support.arena import Lifetime, plan_arena, plan_centred

small = st.integers(-12, 12)


@settings(max_examples=60)
@given(small, small, small, st.integers(1, 9), st.integers(1, 20))
def test_division_and_clamping_of_sums(a, b, c, divisor, size):
    k, found = Kernel(), np.zeros((5, 3, 4), np.int64)
    out = k.pointer_parameter("out", "index")
    with k.loop(5) as i:
        index = i * a + lane(4) * b + c
        results = [*divmod(index, divisor), index.clamped(size)]
        for row, result in enumerate(results):
            k.store(out + i * 12 + row * 4 + lane(4), result.value)
    library = Library(*object_code([k]))
    Entry(library.addresses[0])((ctypes.c_int64 * 1)(address(found)))

    index = np.arange(5)[:, None] * a + np.arange(4) * b + c
    expected = np.stack([*np.divmod(index, divisor), index.clip(0, size - 1)], axis=1)
    np.testing.assert_array_equal(found, expected)
    for row, result in enumerate(results):
        assert result.bounds[0] <= found[:, row].min() <= found[:, row].max() <= result.bounds[1]


@pytest.mark.parametrize("plan", [plan_arena, plan_centred])
@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 9), st.integers(0, 4)), max_size=15))
def test_tensors_that_are_alive_together_never_share_memory(plan, drawn):
    lives = {i: Lifetime(size, first, first + more) for i, (size, first, more) in enumerate(drawn)}
    arena = plan(lives, alignment=4)
    used = {i: set(range(at, at + lives[i].size)) for i, at in arena.offsets.items()}
    assert all(at % 4 == 0 and max(used[i]) < arena.size for i, at in arena.offsets.items())
    for i, j in itertools.combinations(lives, 2):
        if lives[i].first <= lives[j].last and lives[j].first <= lives[i].last:
            assert used[i].isdisjoint(used[j])

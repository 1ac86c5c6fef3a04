"""Lists of sizes that are slices such as offsets[i : i + 1], whose length only a run can tell."""

import numpy as np
import pytest
from graph_support import assert_matches, failure_of, noise, parse

CONSTANTS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, float[1] none = {0}"


def bags(step, nodes, trips="n"):
    """`nodes` give a vector `part` from x, `start`, `end` and `pair`. The parts are joined."""
    return parse(f"""
        g (float[rows] x, int64[count] offsets, int64 n) => (float[?] y) <{CONSTANTS}> {{
            last, y = Loop({trips}, "", zero, none) <body = step
                (int64 trip, bool go, int64[1] i, float[?] u)
                => (bool more, int64[1] next, float[?] v) {{
                more = Identity(go)
                next = {step}
                j = Add(i, one)
                k = Add(i, two)
                start = Slice(offsets, i, j)
                end = Slice(offsets, j, k)
                pair = Slice(offsets, i, k)
                {nodes}
                v = Concat <axis = 0> (u, part)
            }}>
        }}""")


EVERY_USE = """
    bag = Slice(x, start, end)
    padded = Pad(bag, pair)
    tiled = Tile(bag, end)
    length = Sub(end, start)
    shaped = Reshape(bag, length)
    zeros = ConstantOfShape(end)
    spread = Expand(none, start)
    part = Concat <axis = 0> (padded, tiled, shaped, zeros, spread)
"""


@pytest.mark.parametrize("step", ["Add(i, one)", "Sub(one, i)"], ids=["counter", "carried"])
def test_slices_of_offsets_serve_as_sizes_in_a_loop(tmp_path, step):
    runs = [
        [noise(7), np.int64([0, 2, 3, 7]), np.int64(3)],
        [noise(4), np.int64([1, 4]), np.int64(1)],
    ]
    assert_matches(tmp_path, bags(step, EVERY_USE), runs)


def test_a_slice_that_is_cut_short_ends_the_run(tmp_path):
    model = bags("Add(i, one)", "part = ConstantOfShape(end)")
    assert "dimension" in failure_of(tmp_path, model, noise(4), np.int64([1, 4]), np.int64(2))


def test_other_operands_say_how_long_a_list_is(tmp_path):
    model = parse("""
        g (float[6] x, int64[a] start, int64[b] pads, int64[c] parts) => (float[?] y, float[?] z)
        <int64[1] end = {5}> {
            cut = Slice(x, start, end)
            padded = Pad(cut, pads)
            y, z = Split(padded, parts)
        }""")
    assert_matches(tmp_path, model, [[noise(6), np.int64([2]), np.int64([1, 2]), np.int64([2, 4])]])

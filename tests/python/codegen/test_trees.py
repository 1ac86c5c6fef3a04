"""Each way of walking trees, and of storing their votes, on each kind of target."""

import numpy as np
import onnx
import pytest
from cli_support import tempra
from graph_support import reference
from ml_support import model_of
from target_support import flags_for
from tree_support import awkward_rows, regressor

# A block has 2,048 rows at most, and a strip 32. So there are several blocks, and 31 rows left.
DISTINCT, ROWS, WIDE = 31, 31 * 97, 200

ENSEMBLES = [
    regressor(1, 0, {"depth": 0, "trees": 3}),
    regressor(1, 1, {"depth": 3, "modes": ["BRANCH_LT"]}),
    regressor(3, 2, {"depth": 6, "modes": ["BRANCH_LEQ"], "by_tree": True}),
    regressor(3, 7, {"depth": 5, "modes": ["BRANCH_GTE"], "votes": 2}),
    regressor(5, 3, {"depth": 8, "modes": ["BRANCH_GT"], "trees": 29, "votes": 3}),
    regressor(20, 4, {"depth": 7, "trees": 90, "features": WIDE}),
    regressor(1, 5, {"depth": 15, "trees": 140}),
    regressor(2, 6, {"depth": 14, "trees": 5, "features": WIDE}, aggregate_function="MAX"),
]


@pytest.mark.parametrize("target", ["native", "c", "x86-64-v3", "x86-64-v4"])
def test_a_row_has_the_same_bits_wherever_it_is_in_a_batch(tmp_path, target):
    rows = awkward_rows(shape=(DISTINCT, WIDE))
    x = np.tile(rows, (ROWS // DISTINCT, 1))
    model = model_of(ENSEMBLES, {"x": x})
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)
    tempra(tmp_path, "run", "model.onnx", "x.npy", "-o", "out", "--isolate", *flags_for(target))
    for index, expected in enumerate(reference(model, [rows])):
        scores = np.load(tmp_path / f"out/output_{index}.npy").reshape(-1, *expected.shape)
        assert (scores == scores[0]).all()
        np.testing.assert_allclose(scores[0], expected, rtol=1e-5, atol=1e-6)


def test_leaves_that_vote_alike_share_their_votes(tmp_path):
    sizes = []
    for alike in (False, True):
        ensemble = regressor(40, 0, {"depth": 8, "modes": ["BRANCH_LT"]})
        weights = ensemble[-1]["target_weights"]
        if alike:
            weights[:] = [0.25] * len(weights)
        onnx.save(model_of([ensemble], {"x": awkward_rows()}), tmp_path / "model.onnx")
        tempra(tmp_path, "compile", "model.onnx", "--weights", "file", "-o", "out")
        sizes.append((tmp_path / "out/model.weights").stat().st_size)
    # A vote takes 8 bytes, and each of the two tables is padded to 64.
    assert sizes[0] - sizes[1] > 8 * (len(weights) - 40) - 128 > 0

"""Random tree ensembles, and rows that try their thresholds."""

import numpy as np
from ml_support import node

FEATURES = 5
THRESHOLDS = np.float32([-np.inf, -1.5, -0.1, -0.0, 0.0, 1e-40, 0.3, 2, np.inf])
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ"]


def awkward_rows(dtype=np.float32, shape=(150, FEATURES)):
    """On each threshold, next to it on both sides, and NaN. They fill more than one block."""
    exact = THRESHOLDS.astype(dtype)
    values = [*exact, *np.nextafter(exact, dtype(9)), *np.nextafter(exact, dtype(-9)), np.nan]
    return np.random.default_rng(0).choice(np.array(values, dtype), shape)


def forest(
    role,
    targets,
    seed,
    trees=11,
    depth=4,
    least=-1.0,
    modes=MODES,
    votes=1,
    features=FEATURES,
    by_tree=False,
):
    """Uneven trees, of which the first is a bare leaf. `by_tree` gives each one target."""
    random = np.random.default_rng(seed)
    nodes, leaves = [], []
    for tree in range(trees):
        levels, own = [0], [targets[tree % len(targets)]] if by_tree else targets
        for number, level in enumerate(levels):
            if not tree or level == depth or (level > 1 and random.random() < 0.45):
                nodes.append((tree, number, 0, "LEAF", 0.0, 0, 0, 0))
                for target in random.choice(own, votes, replace=False):
                    leaves.append((tree, number, int(target), random.uniform(least, 1) / 5))
                continue
            test = random.integers(features), random.choice(modes), random.choice(THRESHOLDS)
            nodes.append((tree, number, *test, len(levels), len(levels) + 1, random.integers(2)))
            levels += [level + 1] * 2
    names = "treeids nodeids featureids modes values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    names += [f"{role}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {name: np.array(column).tolist() for name, column in zip(names, columns, strict=True)}


def regressor(targets, seed, shape=None, **attributes):
    trees = forest("target", range(targets), seed, **(shape or {}))
    return node("TreeEnsembleRegressor", "x", n_targets=targets, **trees, **attributes)


def classifier(targets, seed, shape=None, **attributes):
    trees = forest("class", targets, seed, **(shape or {}))
    return node("TreeEnsembleClassifier", "x", 2, **trees, **attributes)

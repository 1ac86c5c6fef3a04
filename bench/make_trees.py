#!/usr/bin/env python3
"""Train the tree ensembles of the speed suite, and write each for a batch of 10,000 rows.

usage: make_trees.py DIR [NAME...]
needs: onnxmltools, scikit-learn-intelex, skl2onnx, xgboost

NAME.onnx holds the trees, and NAME.onedal the same trees as a pickled predictor of oneDAL.
The features are uniform in [-1, 1], as race.py's inputs are, so those rows reach every leaf.
"""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import daal4py.mb
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import sklearn.ensemble
import sklearnex.ensemble
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

BATCH, SAMPLES, FEATURES = 10_000, 10_000, 32
Trained = tuple[onnx.ModelProto, Any]


def samples(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """A noisy function of every feature; or with classes, which of several such is largest."""
    random = np.random.default_rng(1)
    x = random.uniform(-1, 1, (SAMPLES, FEATURES)).astype(np.float32)
    hidden = np.tanh(x @ (random.normal(size=(FEATURES, 16)) / np.arange(1, FEATURES + 1)[:, None]))
    y = hidden @ random.normal(size=(16, max(classes, 1)))
    y += random.normal(size=y.shape) * y.std(0) / 2
    return x, y.argmax(1) if classes else y[:, 0].astype(np.float32)


def forest(classes: int) -> Trained:
    """oneDAL trains it, since it imports only boosted trees."""
    x, y = samples(classes)
    kind = "RandomForestClassifier" if classes else "RandomForestRegressor"
    # A leaf of mixed classes is exported as a pure one, so a classifier grows fully, to 31 levels.
    depth = None if classes else 30
    trained = getattr(sklearnex.ensemble, kind)(100, max_depth=depth, random_state=0).fit(x, y)
    plain = getattr(sklearn.ensemble, kind)(1, max_depth=1).fit(x, y)
    peer = pickle.loads(pickle.dumps(trained))
    plain.estimators_, plain.n_estimators = trained.estimators_, trained.n_estimators
    return skl2onnx.to_onnx(plain, x[:1], options={"zipmap": False} if classes else None), peer


def boosted(classes: int, rounds: int, depth: int) -> Trained:
    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    trained = kind(n_estimators=rounds, max_depth=depth, learning_rate=0.05, random_state=0)
    trained.fit(*samples(classes))
    model = onnxmltools.convert_xgboost(
        trained, "trees", [("x", FloatTensorType([None, FEATURES]))]
    )
    return model, daal4py.mb.convert_model(trained)


ENSEMBLES: dict[str, Callable[[], Trained]] = {
    "trees_forest": lambda: forest(0),
    "trees_forest_classes": lambda: forest(5),
    "trees_xgboost": lambda: boosted(0, 500, 6),
    "trees_xgboost_classes": lambda: boosted(5, 100, 8),
    "trees_xgboost_deep": lambda: boosted(2, 200, 12),
}


def main(folder: str, *names: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or ENSEMBLES:
        model, peer = ENSEMBLES[name]()
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = BATCH
        path = Path(folder, f"{name}.onnx")
        path.with_suffix(".onedal").write_bytes(pickle.dumps(peer))
        onnx.save(model, path)
        print(path)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

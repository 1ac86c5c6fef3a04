"""The operators of ai.onnx.ml, against ONNX Runtime; or ONNX's reference where that one errs."""

import numpy as np
import pytest
from graph_support import assert_matches, failure_of, noise, reference
from ml_support import model_of, node, strings
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from tree_support import FEATURES, awkward_rows, classifier, regressor

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def check(folder, nodes, ml_opset=3, oracle=None, **inputs):
    model = model_of(nodes, inputs, ml_opset)

    def expect(*values):
        return oracle(model).run(None, dict(zip(inputs, values, strict=True)))

    runs = [list(inputs.values()), [value[:1] for value in inputs.values()]]
    assert_matches(folder, model, runs, expect if oracle else None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_trees_on_thresholds_and_nan(tmp_path, dtype):
    nodes = [
        regressor(1, 0, {"depth": 16, "trees": 20}, base_values=[0.5]),
        regressor(3, 1, {"votes": 2}, base_values=[1.0, -2.0, 3.0], post_transform="SOFTMAX"),
        *(regressor(4, 2, aggregate_function=how) for how in ["AVERAGE", "MIN", "MAX"]),
    ]
    check(tmp_path, nodes, x=awkward_rows(dtype))


def test_a_forest_whose_nodes_take_two_words(tmp_path):
    """33,000 columns take 16 bits, which leaves too few for 99,000 nodes."""
    count = 33000
    trees = np.repeat(np.arange(count), 3)
    weights = np.random.default_rng(0).integers(-9, 9, 2 * count)
    stumps = node(
        "TreeEnsembleRegressor",
        "x",
        n_targets=1,
        nodes_treeids=trees.tolist(),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_featureids=trees.tolist(),
        nodes_modes=["BRANCH_LT", "LEAF", "LEAF"] * count,
        nodes_values=[0.25] * 3 * count,
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        target_treeids=np.repeat(np.arange(count), 2).tolist(),
        target_nodeids=[1, 2] * count,
        target_ids=[0] * 2 * count,
        target_weights=weights.astype(float).tolist(),
    )
    check(tmp_path, [stumps], x=noise(34, count))


def test_nan_follows_its_flag_at_an_inequality(tmp_path):
    nodes = [regressor(1, 3, {"modes": ["BRANCH_NEQ", "BRANCH_EQ"]})]
    check(tmp_path, nodes, oracle=ReferenceEvaluator, x=awkward_rows())


def test_classifiers_with_one_score_and_with_strings(tmp_path):
    two = {"classlabels_int64s": [7, -3]}
    nodes = [
        classifier([0], 0, {"least": 0}, **two),
        classifier([0], 1, **two),
        classifier([0], 2, post_transform="LOGISTIC", base_values=[0.1], **two),
        classifier([0], 3, {"least": 0}, classlabels_strings=["no", "ja ✓"]),
        *(
            classifier([0, 1, 2], 4, {"votes": 3}, classlabels_strings=["a", "", "ccc"], **how)
            for how in [{"post_transform": transform} for transform in TRANSFORMS]
        ),
    ]
    check(tmp_path, nodes, x=awkward_rows())


def test_boosted_trees_give_a_margin_even_if_no_weight_is_negative(tmp_path):
    """As scikit-learn's decision_function and XGBoost's hinge loss do: the sign picks the class."""
    x, shape, base = awkward_rows(), {"least": 0}, {"base_values": [-1.1]}
    summing = model_of([regressor(1, 0, shape, **base)], {"x": x})
    (margin,) = reference(summing, [x])
    assert (margin < 0).any()
    assert ((margin > 0) & (margin < 0.5)).any()
    model = model_of([classifier([0], 0, shape, classlabels_int64s=[7, -3], **base)], {"x": x})
    outputs = np.where(margin[:, 0] > 0, -3, 7), np.hstack([-margin, margin])
    assert_matches(tmp_path, model, [[x]], lambda _: outputs)


def test_a_forest_with_a_base_value_of_zero_gives_probabilities(tmp_path):
    x, shape, base = awkward_rows(), {"least": 0}, {"base_values": [0.0]}
    (share,) = reference(model_of([regressor(1, 0, shape)], {"x": x}), [x])
    model = model_of([classifier([0], 0, shape, classlabels_int64s=[7, -3], **base)], {"x": x})
    outputs = np.where(share[:, 0] > 0.5, -3, 7), np.hstack([1 - share, share])
    assert_matches(tmp_path, model, [[x]], lambda _: outputs)


def test_sets_and_double_thresholds(tmp_path):
    def ensemble(name, dtype):
        def tensor(values, kind=dtype):
            return numpy_helper.from_array(np.array(values, kind))

        return node(
            "TreeEnsemble",
            name,
            n_targets=2,
            tree_roots=[0],
            nodes_featureids=[0, 1, 1],
            nodes_modes=tensor([6, 6, 0], np.uint8),
            nodes_splits=tensor([0, 0, 0.1]),
            nodes_missing_value_tracks_true=[1, 0, 1],
            membership_values=tensor([9, 1, 2, 5, 7, np.nan, 3, 0.1, np.nan]),
            nodes_trueleafs=[0, 1, 1],
            nodes_truenodeids=[1, 0, 2],
            nodes_falseleafs=[0, 1, 1],
            nodes_falsenodeids=[2, 1, 3],
            leaf_targetids=[0, 1, 0, 1],
            leaf_weights=tensor([1, 2, 3, 4]),
        )

    values = [*range(11), 0.1, np.float32(0.1), np.nan]
    rows = np.array([[a, b] for a in values for b in values])
    nodes = [ensemble("x", np.float32), ensemble("z", np.float64)]
    check(tmp_path, nodes, 5, ReferenceEvaluator, x=rows.astype(np.float32), z=rows)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("nodes_truenodeids", 0, "form a cycle"),
        ("nodes_truenodeids", 999, "tree 1 has no node 999"),
        ("nodes_featureids", 8, "the trees read 9 features"),
        ("target_ids", 1, "votes for output 1"),
    ],
)
def test_damaged_trees_are_refused(tmp_path, name, value, words):
    tree = regressor(1, 0)
    tree[4][name][1] = value
    x = noise(2, FEATURES)
    assert words in failure_of(tmp_path, model_of([tree], {"x": x}), x)


def numbers(*shape, seed=0):
    return noise(*shape, seed=seed).ravel().tolist()


def test_linear_models(tmp_path):
    three = {"coefficients": numbers(3, FEATURES), "intercepts": numbers(3)}
    one = {"coefficients": numbers(FEATURES), "intercepts": [0.25]}
    nodes = [
        node("LinearRegressor", "x", targets=3, **three),
        node("LinearRegressor", "x", **one),
        node("LinearClassifier", "x", 2, classlabels_strings=["off", "on"], **one),
        *(
            node("LinearClassifier", "x", 2, classlabels_ints=[5, 1, 9], post_transform=t, **three)
            for t in TRANSFORMS
        ),
    ]
    check(tmp_path, nodes, x=noise(9, FEATURES))


def test_probit_does_not_cancel_near_a_half(tmp_path):
    """In float32, ONNX Runtime loses digits there."""

    def expect(p):
        x = 2 * p.astype(np.float64) - 1
        log = np.log1p(-x * x)
        middle = 2 / (np.pi * 0.147) + log / 2
        size = np.sqrt(2 * (np.sqrt(middle**2 - log / 0.147) - middle))
        return [np.float32(np.sign(x) * size)]

    p = np.float32([[1e-3], [0.3], [0.4999], [0.5], [0.502], [0.9999]])
    nodes = [node("LinearRegressor", "p", coefficients=[1.0], post_transform="PROBIT")]
    assert_matches(tmp_path, model_of(nodes, {"p": p}), [[p]], expect)


def machine(counts, kernel, probabilities):
    classes, total = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    platt = {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs, seed=3)} if probabilities else {}
    return node(
        "SVMClassifier",
        "x",
        2,
        classlabels_ints=list(range(10, 10 + classes)),
        vectors_per_class=counts,
        support_vectors=numbers(total, FEATURES),
        coefficients=numbers(classes - 1, total, seed=1),
        rho=(noise(pairs) / 9).tolist(),
        kernel_type=kernel,
        kernel_params=[0.2, 0.5, 3.0],
        **platt,
    )


def test_support_vector_machines(tmp_path):
    vectors = {
        "n_supports": 4,
        "support_vectors": numbers(4, FEATURES),
        "coefficients": numbers(4),
        "rho": [0.1],
        "kernel_params": [0.2, 0.5, 2.0],
    }
    nodes = [
        machine([2, 3], "RBF", False),
        machine([2, 3], "LINEAR", True),
        machine([2, 1, 3, 2], "POLY", False),
        machine([2, 1, 3, 2], "SIGMOID", True),
        node("SVMRegressor", "x", kernel_type="POLY", **vectors),
        node("SVMRegressor", "x", kernel_type="RBF", one_class=1, **vectors),
    ]
    check(tmp_path, nodes, x=noise(20, FEATURES))


def test_scaling_and_arranging(tmp_path):
    x = noise(6, 3)
    x[2] = 0
    gaps = np.where(x > 0.5, np.float32("nan"), x)
    nodes = [
        node("Scaler", "x", offset=[1.0, 2.0, 3.0], scale=[2.0, -1.0, 0.5]),
        node("Scaler", "whole", offset=[1.5], scale=[2.0]),
        *(node("Normalizer", "x", norm=norm) for norm in ["MAX", "L1", "L2"]),
        node("Binarizer", "x", threshold=float(x[0, 0])),
        node("Imputer", "gaps", imputed_value_floats=numbers(3), replaced_value_float=np.nan),
        node("Imputer", "whole", imputed_value_int64s=[2**60 + 1], replaced_value_int64=2),
        node("FeatureVectorizer", "x gaps", inputdimensions=[2, 5]),
        node("ArrayFeatureExtractor", "x whole"),
    ]
    check(tmp_path, nodes, x=x, gaps=gaps, whole=np.array([[2, 0], [1, 2]]))


def test_encoders(tmp_path):
    words = ["b", "", "é", "abc", "ab"]
    nodes = [
        node("OneHotEncoder", "text", cats_strings=words),
        node("OneHotEncoder", "whole", cats_int64s=[7, -1, 2**40]),
        node("CategoryMapper", "text", cats_strings=words, cats_int64s=[5, 4, 3, 2, 1]),
        node("CategoryMapper", "whole", cats_strings=words, cats_int64s=[7, 4, 3, 2, -1]),
        node("LabelEncoder", "text", keys_strings=words, values_strings=words[::-1]),
        node("LabelEncoder", "real", keys_floats=[0.0, np.nan, 1.5], values_int64s=[1, 2, 3]),
        node("LabelEncoder", "whole", keys_int64s=[7], values_floats=[0.5], default_float=9.0),
        node("ArrayFeatureExtractor", "text picks"),
    ]
    check(
        tmp_path,
        nodes,
        4,
        text=strings(["ab", "é", "a"], ["", "abd", "b"]),
        whole=np.array([-1, 2**40, 7, 8]),
        real=np.float32([np.nan, -0.0, 1.5, 2]),
        picks=np.array([2, 0]),
    )


def test_an_unknown_category_can_end_the_run(tmp_path):
    x = np.array([1, 3])
    model = model_of([node("OneHotEncoder", "x", cats_int64s=[1, 2], zeros=0)], {"x": x})
    assert "none of the categories" in failure_of(tmp_path, model, x)

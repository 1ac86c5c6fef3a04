"""Inputs that give one dimension's name different sizes run as they do in onnxruntime."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph_support import noise, parse, reference
from package_support import import_package

tempra = import_package()

JOIN = parse("""g (float[n] a, float[n] b, float[n, n] c) => (y, z)
                { y = Concat<axis=0>(a, b) z = Transpose(c) }""")


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPRA_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: len(list((tmp_path / "cache").rglob("product")))


def assert_runs(session, model, *shapes):
    inputs = [noise(*shape, seed=i) for i, shape in enumerate(shapes)]
    found = session.run(None, {x.name: inputs[i] for i, x in enumerate(model.graph.input)})
    for pair in zip(found, reference(model, inputs), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_axes_part_only_as_far_as_inputs_have_disagreed(builds):
    session = tempra.InferenceSession(JOIN.SerializeToString())
    gc.collect()
    for a, b, c, count in [
        (2, 2, (2, 2), 1),
        (2, 0, (2, 2), 2),
        (5, 7, (5, 5), 2),
        (3, 3, (3, 3), 2),
        (2, 2, (2, 3), 3),
        (4, 1, (4, 6), 3),
    ]:
        assert_runs(session, JOIN, (a,), (b,), c)
        assert builds() == count
    assert [x.shape for x in session.get_inputs()] == [["n"], ["n"], ["n", "n"]]


def test_an_input_that_no_build_could_take_starts_none(builds):
    session = tempra.InferenceSession(parse("g (float[n] a, float[n, 2] b) => (y) { y = Neg(b) }"))
    with pytest.raises(tempra.InputError, match=r"must be float32\[n, 2\]"):
        session.run(None, {"a": noise(2), "b": noise(3, 5)})
    assert builds() == 1


def test_threads_may_disagree_at_once():
    session = tempra.InferenceSession(JOIN)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: assert_runs(session, JOIN, (2,), (n,), (2, 2)), range(6)))


def test_a_shared_name_broadcasts_and_a_true_misfit_is_named():
    model = parse("g (float[n] a, float[n] b) => (y) { y = Add(a, b) }")
    session = tempra.InferenceSession(model)
    assert_runs(session, model, (3,), (1,))
    with pytest.raises(tempra.InputError, match="'b' is 2, but n is already 3 in input 'a'"):
        session.run(None, {"a": noise(3), "b": noise(2)})
    assert_runs(session, model, (1,), (4,))


def test_a_model_that_is_valid_only_if_the_sizes_differ():
    model = parse("""g (float[n, 2] past, float[1, 2] new, float[n, 3] mask) => (y)
                     { all = Concat<axis=0>(past, new) y = Concat<axis=1>(all, mask) }""")
    assert_runs(tempra.InferenceSession(model), model, (4, 2), (1, 2), (5, 3))


def test_a_session_that_waits_for_its_inputs():
    model = parse("""g (float[n, 1] a, float[n, 1] b, int64[k] axes) => (y)
                     { c = Concat<axis=0>(a, b) y = Squeeze(c, axes) }""")
    inputs = {"a": noise(2, 1), "b": noise(3, 1), "axes": np.array([1])}
    (y,) = tempra.InferenceSession(model).run(None, inputs)
    np.testing.assert_array_equal(y, np.r_[inputs["a"], inputs["b"]][:, 0], strict=True)


@pytest.mark.parametrize(("size", "words"), [(2, "axis 0 differs"), ("..2", "at most 2")])
def test_an_option_binds_every_axis_of_its_name(size, words):
    session = tempra.InferenceSession(JOIN, dims={"n": size})
    with pytest.raises(tempra.InputError, match=words):
        session.run(None, {"a": noise(2), "b": noise(3), "c": noise(2, 2)})

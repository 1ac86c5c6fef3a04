"""The Python package, held against onnxruntime where it stands in for it."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cli_support
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from cli_support import WEIGHT, save_dense
from graph_support import parse
from onnx import helper
from package_support import FOLDER, import_package

tempra = import_package()
f32 = np.float32


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPRA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    save_dense(folder)
    return folder / "dense.onnx"


def feed(rows):
    x = np.arange(rows * 4, dtype=f32).reshape(rows, 4) % 7 - 3
    return {"x": x, "shift": np.ones((rows, 3), f32)}


def assert_dense(session, rows):
    (y,) = session.run(None, feed(rows))
    np.testing.assert_array_equal(y, np.maximum(feed(rows)["x"] @ WEIGHT + 1, 0), strict=True)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


def assert_like_onnxruntime(model, inputs):
    ours, theirs = (
        tempra.InferenceSession(model),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    for ask in ("get_inputs", "get_outputs"):
        found, expected = ([(x.name, x.type) for x in getattr(s, ask)()] for s in (ours, theirs))
        assert found == expected
    assert_same(ours.run(None, inputs), theirs.run(None, inputs))
    assert set(tempra.verify(model, inputs)) == {y.name for y in theirs.get_outputs()}


def test_a_model_is_a_path_bytes_a_proto_or_a_file(dense):
    with dense.open("rb") as file:
        for model in (dense, str(dense), dense.read_bytes(), onnx.load(dense), file):
            assert_dense(tempra.InferenceSession(model), 3)


def test_one_build_serves_every_size_without_a_compiler(dense, monkeypatch):
    session = tempra.InferenceSession(dense)
    monkeypatch.setenv("PATH", "")
    for rows in (1, 0, 37, 2):
        assert_dense(session, rows)


def test_it_describes_a_model_as_onnxruntime_does(dense):
    model = onnx.load(dense)
    model.ir_version, model.producer_name, model.model_version, model.domain = 8, "maker", 7, "org"
    model.doc_string, model.graph.doc_string = "über", "graph's"
    helper.set_model_props(model, {"classes": "a,b", "empty": ""})
    ours, theirs = (
        module.InferenceSession(model.SerializeToString(), None, providers=["CPUExecutionProvider"])
        for module in (tempra, onnxruntime)
    )
    for found, expected in [
        *zip(
            ours.get_inputs() + ours.get_outputs(),
            theirs.get_inputs() + theirs.get_outputs(),
            strict=True,
        ),
        (ours.get_modelmeta(), theirs.get_modelmeta()),
    ]:
        for field in (name for name in dir(expected) if not name.startswith("_")):
            assert getattr(found, field) == getattr(expected, field), field
    assert ours.get_providers() == tempra.get_available_providers() == ["CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="on the CPU"):
        ours.set_providers([("CUDAExecutionProvider", {})])


def test_session_options_fix_dimensions(dense):
    options = tempra.SessionOptions()
    options.enable_mem_pattern = False
    options.add_free_dimension_override_by_name("batch", 5)
    assert tempra.InferenceSession(dense, options).get_outputs()[0].shape == [5, 3]


def test_arrays_of_any_layout_and_lists_are_read(dense):
    session, x = tempra.InferenceSession(dense), feed(6)["x"]
    (expected,) = session.run(["y"], feed(6))
    unaligned = np.frombuffer(b"?" + x.tobytes(), f32, offset=1).reshape(x.shape)
    backwards, spread = x[::-1].copy()[::-1], np.repeat(x, 2, axis=1)[:, ::2]
    for form in (np.asfortranarray(x), backwards, spread, unaligned, x.astype(">f4"), x.tolist()):
        shift = np.broadcast_to(f32(1), (6, 3))
        assert_same(session.run(None, {"shift": shift, "x": form}), [expected])


def test_outputs_come_as_asked_and_outlive_the_session():
    session = tempra.InferenceSession(
        parse("g (float x, int64[n] k) => (float a, int64[n] b) { a = Neg(x) b = Abs(k) }")
    )
    b, a = session.run(["b", "a"], {"x": f32(2), "k": [-3, 4]})
    later = session.run([], {"x": 5.0, "k": np.int64([1, 1])})
    del session, later
    b += 1
    assert_same([a, b], [np.array(-2, f32), np.int64([4, 5])])


@pytest.mark.parametrize(
    ("names", "change", "words"),
    [
        (None, {"x": np.ones((2, 4))}, "'x'.*float64"),
        (None, {"x": np.ones((2, 5), f32)}, "'x'"),
        (None, {"x": np.ones((3, 4), f32)}, "batch"),
        (None, {"x": None}, "'x'.*None"),
        (None, {"x": [["a"]]}, "'x'.*not numbers"),
        (None, {"x": [[1], [1, 2]]}, "'x'"),
        (None, {"x": np.ones((2, 4), complex)}, "'x'.*complex"),
        (None, {"other": np.ones(1)}, "'other'"),
        (["z"], {}, "no output 'z'"),
        ("yz", {}, "as a list"),
    ],
)
def test_errors_name_the_input(dense, names, change, words):
    with pytest.raises(tempra.Error, match=words) as caught:
        tempra.InferenceSession(dense).run(names, feed(2) | change)
    assert isinstance(caught.value, ValueError)


def test_errors_name_the_node_or_the_option(dense, tmp_path):
    model = parse("g (float[3] x, int64[1] i) => (float[1] y) { [pick] y = Gather(x, i) }")
    session = tempra.InferenceSession(model)
    with pytest.raises(tempra.RunError, match="pick"):
        session.run(None, {"x": [1, 2, 3], "i": [3]})
    with pytest.raises(tempra.InputError, match=r"'i'.*int64"):
        session.run(None, {"x": [1, 2, 3], "i": [0.5]})
    with pytest.raises(tempra.Error, match="'i'"):
        session.run(None, {"x": [1, 2, 3]})
    model.graph.node[0].op_type = "Mystery"
    with pytest.raises(tempra.UnsupportedError, match="Mystery"):
        tempra.InferenceSession(model)
    with pytest.raises(tempra.Error, match=r"absent\.onnx"):
        tempra.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(tempra.UsageError, match="unknown target"):
        tempra.InferenceSession(dense, target="pdp11")
    with pytest.raises(TypeError, match="no option 'thread'"):
        tempra.InferenceSession(dense, thread=2)


@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [7, 3]}, {"classlabels_strings": ["ä", "b"]}]
)
def test_a_zipmap_is_a_list_of_dicts(labels):
    model = parse("g (float[n, 2] x) => (float[n, 2] y) { y = Identity(x) }")
    model.graph.node[0].CopyFrom(
        helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", **labels)
    )
    model.graph.output[0].ClearField("type")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    assert_like_onnxruntime(model, {"x": f32([[0.25, 0.75], [1, 0]])})


def test_strings_sequences_and_optionals():
    model = parse("g (string[n] a) => (string[m] b) { b = Concat<axis = 0>(a, a) }")
    for texts in (np.array(["日本", "", "x y"]), np.array(["a"], object)):
        assert_like_onnxruntime(model, {"a": texts})
    model = parse(
        "g (seq(float[n]) s, float[2] x) => (seq(float[m]) t) { t = SequenceInsert(s, x) }"
    )
    assert_like_onnxruntime(model, {"s": [f32([1]), f32([2, 3, 4])], "x": f32([5, 6])})
    model = parse("g (optional(float[1]) o) => (bool y) { y = OptionalHasElement(o) }")
    for value in (None, f32([1])):
        assert_like_onnxruntime(model, {"o": value})


def test_a_map_is_a_dict():
    model = parse("g (map(string, float) m) => (float[1, 2] y) { y = Identity(m) }")
    node = helper.make_node(
        "DictVectorizer", ["m"], ["y"], domain="ai.onnx.ml", string_vocabulary=["a", "b"]
    )
    model.graph.node[0].CopyFrom(node)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    assert_like_onnxruntime(model, {"m": {"b": 2.0}})


def test_narrow_types_are_those_of_ml_dtypes():
    model = parse(
        "g (bfloat16[2] x, int4[2] k) => (int4[2] y, bfloat16[2] z)"
        "{ y = Cast<to = 22>(x) z = Cast<to = 16>(k) }",
        21,
    )
    x, k = np.array([-3, 5], ml_dtypes.bfloat16), np.array([-8, 7], ml_dtypes.int4)
    y, z = tempra.InferenceSession(model).run(None, {"x": x, "k": k})
    assert (y.tobytes(), z.tobytes()) == (x.astype(k.dtype).tobytes(), k.astype(x.dtype).tobytes())


def test_threads_share_a_session_and_a_forked_child_can_use_it(dense):
    session = tempra.InferenceSession(dense, threads=2, variant="threaded")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: assert_dense(session, rows), range(200)))
    child = multiprocessing.get_context("fork").Process(target=assert_dense, args=(session, 50))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_python_goes_on_while_a_model_runs():
    # The operator waits for a value that only another Python thread can write.
    source = """int wait(const float *x, float *y) {
        for (long long i = 0; i < 20000000000LL && !*(const volatile float *)x; i++) {}
        *y = *(const volatile float *)x;
        return 0;
    }"""
    model = parse("g (float[1] x) => (float[1] y) { y = my.Wait(x) }")
    model.opset_import.append(helper.make_opsetid("my", 1))
    session = tempra.InferenceSession(
        model, operators={"my.Wait = wait(float32[1]) -> float32[1]": source}
    )
    x = np.zeros(1, f32)
    threading.Timer(0.2, x.fill, [7]).start()
    assert session.run(None, {"x": x})[0] == 7


def test_runs_keep_no_references(dense):
    session, inputs = tempra.InferenceSession(dense), feed(2)
    strided, wrong = inputs | {"x": np.ones((2, 8), f32)[:, ::2]}, inputs | {"shift": None}

    def exercise():
        for _ in range(2000):
            session.run(None, inputs)
            session.run(None, strided)
            try:
                session.run(None, wrong)
            except tempra.InputError:
                continue
        return sys.getallocatedblocks(), sys.getrefcount(inputs["x"])

    (blocks, references), later = exercise(), exercise()
    assert later[0] - blocks < 200
    assert later[1] == references


def test_compile_writes_what_the_command_does(dense, tmp_path):
    shift = np.ones((1, 3), f32)
    np.save(tmp_path / "shift.npy", shift)
    flags = [
        "--dim",
        "batch=1",
        "--const",
        "shift=shift.npy",
        "--target",
        "c",
        "--weights",
        "file",
        "-O0",
    ]
    cli_support.tempra(tmp_path, "compile", dense, "-o", "theirs", *flags)
    options = {"dims": {"batch": 1}, "consts": {"shift": shift}, "target": "c", "optimise": False}
    paths = tempra.compile(dense, tmp_path / "ours", weights="file", **options)
    assert [path.name for path in paths] == ["dense.c", "dense.h", "dense.weights"]
    for path in paths:
        assert path.read_bytes() == (tmp_path / "theirs" / path.name).read_bytes()
    assert "kernel matmul" in tempra.dump(dense, "schedule")
    paths = tempra.compile(dense, tmp_path, name="saved", shared=True, dims={"batch": "..9"})
    assert_dense(tempra.InferenceSession(next(p for p in paths if p.suffix == ".so")), 9)


def test_verify_names_the_first_node_that_diverges(dense):
    assert tempra.verify(dense)["y"] < 1e-5
    assert "y" in tempra.verify(
        dense, {"x": feed(1)["x"]}, dims={"batch": 1}, consts={"shift": f32([[1, 2, 3]])}
    )
    # The two draw different numbers. Those of `aside` do not reach the output.
    model = parse("""g (float[9] x) => (float[9] y) {
        [aside] unused = RandomUniformLike(x)
        [fine] a = Neg(x)
        [draw] b = RandomUniformLike(a)
        [after] y = Add(a, b)
    }""")
    with pytest.raises(
        tempra.VerificationError, match=r"node 'draw' \(RandomUniformLike\)"
    ) as caught:
        tempra.verify(model)
    assert caught.value.node == pickle.loads(pickle.dumps(caught.value)).node == "draw"


def test_only_numpy_is_imported():
    script = "import sys, tempra; print(*{'onnx', 'onnxruntime', 'ml_dtypes'} & set(sys.modules))"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=FOLDER, capture_output=True, check=True
    )
    assert result.stdout == b"\n"

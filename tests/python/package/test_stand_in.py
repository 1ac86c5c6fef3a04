"""onnxruntime's Python interface. Where a test takes `ort`, both packages must pass it."""

import enum
import json
import os
import queue
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graph_support import parse
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from package_support import FOLDER, import_package

tempra = import_package()
f32 = np.float32

# The transpose would go wrong if an output were written while its input is still being read.
TURN = parse(
    "g (float[n, ?] x) => (float[rows, ?] y, float[?, ?] z) { y = Transpose(x) z = Neg(x) }"
).SerializeToString()
SCALE = parse(
    """g (float[n, 2] x, float[2] shift) => (float[n, 2] y)
    <float[2] shift = {1, 2}, float[2] scale = {3, 4}> { t = Mul(x, scale) y = Add(t, shift) }"""
)
FIND = parse("g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }").SerializeToString()
ONES = {"x": np.ones((1, 2), f32)}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPRA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=[onnxruntime, tempra], ids=["onnxruntime", "tempra"])
def ort(request):
    return request.param


def grid(rows=5, columns=5):
    return np.arange(rows * columns, dtype=f32).reshape(rows, columns) - 7


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_it_has_every_name_of_onnxruntime():
    for name in public(onnxruntime):
        theirs = getattr(onnxruntime, name)
        if not callable(theirs):
            continue
        ours = getattr(tempra, name)
        if isinstance(ours, enum.EnumType):
            assert ours.__members__ == {k: int(v) for k, v in theirs.__members__.items()}
        elif isinstance(theirs, type):
            fields = getattr(ours, "__dataclass_fields__", ())
            assert [n for n in public(theirs) if n not in fields and not hasattr(ours, n)] == []
    assert tempra.get_all_providers() == onnxruntime.get_all_providers()


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(kind):
    ours, theirs = getattr(tempra, kind)(), getattr(onnxruntime, kind)()
    for name in public(theirs):
        if not callable(value := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(value, "value", value), name


def test_shapes_keep_the_files_names(ort):
    session = ort.InferenceSession(TURN, disabled_optimizers=["ConstantFolding"], enable_fallback=0)
    shapes = [value.shape for value in session.get_inputs() + session.get_outputs()]
    assert shapes == [["n", None], ["rows", "n"], ["n", None]]
    assert (session._model_path, session._model_bytes) == (None, TURN)


def test_filling_in_a_shape_leaves_the_sessions_alone(ort):
    session = ort.InferenceSession(TURN)
    (x,) = session.get_inputs()
    x.shape[0] = 1
    assert x.shape == session.get_inputs()[0].shape == ["n", None]
    assert str(x) == "NodeArg(name='x', type='tensor(float)', shape=['n', None])"
    assert len({x, ort.SessionOptions(), ort.SessionOptions(), ort.RunOptions()}) == 4


@pytest.mark.parametrize("name", ["None", "?"])
def test_a_placeholder_is_a_dimensions_name_too(ort, name):
    model, options = onnx.load_from_string(TURN), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = name
    session = ort.InferenceSession(model.SerializeToString())
    assert session.get_inputs()[0].shape == session.get_outputs()[1].shape == ["n", name]
    options.add_free_dimension_override_by_name(name, 5)
    options.add_free_dimension_override_by_name("n", 3)
    assert ort.InferenceSession(model.SerializeToString(), options).get_inputs()[0].shape == [3, 5]


def test_options_take_the_name_that_tempra_gives_a_dimension():
    options = tempra.SessionOptions()
    options.add_free_dimension_override_by_name("x_1", 5)
    assert tempra.InferenceSession(TURN, options).get_inputs()[0].shape == ["n", 5]


def test_an_optional_input_has_its_tensors_shape(ort):
    model = parse("g (optional(float[2, n]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert ort.InferenceSession(model.SerializeToString()).get_inputs()[0].shape == [2, "n"]


def test_a_value_keeps_its_shape_and_can_be_wrapped_again(ort):
    x = grid(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    x.shape, value.numpy().shape = (6,), (3, 2)
    for other in (value, ort.OrtValue(value._ortvalue), ort.OrtValue(value._ortvalue, x)):
        assert (other.shape(), other.data_ptr()) == ([2, 3], x.ctypes.data)


def test_an_input_that_is_not_contiguous_is_copied_at_once(ort):
    options, calls, x = ort.SessionOptions(), queue.Queue(), grid(3, 5)
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(TURN, options)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x.T)
    binding.bind_output("y")
    session.run_async(["y"], {"x": x.T}, lambda *given: calls.put(given), None)
    x[:] = 0
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [grid(3, 5)])
    assert_array_equal(calls.get(timeout=60)[0], [grid(3, 5)])


def test_a_run_in_the_background_calls_back_after_any_exception():
    class Unreadable:
        def __array__(self, *arguments, **keywords):
            raise OSError("the disk has gone")

    calls, session = queue.Queue(), tempra.InferenceSession(TURN)
    session.run_async(None, {"x": Unreadable()}, lambda *given: calls.put(given), None)
    assert calls.get(timeout=60) == ([], None, "the disk has gone")


def test_values_share_an_arrays_memory(ort):
    x = grid(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, 24)
    assert (value.device_name(), value.is_tensor(), value.has_value()) == ("cpu", True, True)
    assert ort.OrtValue.from_dlpack(x).data_ptr() == x.ctypes.data
    value.update_inplace(grid(3, 2).T)
    assert_array_equal(x, grid(3, 2).T)
    with pytest.raises(RuntimeError):
        value.update_inplace(grid())
    session = ort.InferenceSession(TURN)
    assert_array_equal(session.run(["z"], {"x": value})[0], -x)
    (y,) = session.run_with_ort_values(["y"], {"x": value})
    assert_array_equal(y.numpy(), x.T, strict=True)
    halves = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.float16([1.5]).view("u2"), 10)
    assert_array_equal(halves.numpy(), np.float16([1.5]), strict=True)


def test_a_sequence_goes_from_run_to_run_as_a_value(ort):
    first, second = (
        ort.InferenceSession(parse(text).SerializeToString())
        for text in (
            "g (float[2] x) => (seq(float[2]) s) { s = SequenceConstruct(x, x) }",
            "g (seq(float[2]) s) => (float[n] y) { y = ConcatFromSequence<axis = 0>(s) }",
        )
    )
    (s,) = first.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(f32([1, 2]))})
    assert (s.is_tensor(), s.is_tensor_sequence()) == (False, True)
    assert s.data_type() == "seq(tensor(float))"
    assert second.run_with_ort_values(None, {"s": s})[0].numpy().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("names", ["zy", "y"])
def test_binding_reads_and_writes_at_addresses(ort, names):
    session, x = ort.InferenceSession(TURN), grid(3, 5)
    places = {"y": np.zeros((5, 3), f32), "z": np.zeros((3, 5), f32)}
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, f32, x.shape, x.ctypes.data)
    for name in names:
        binding.bind_output(name, "cpu", 0, 1, places[name].shape, places[name].ctypes.data)
    for _ in range(2):
        x *= 2
        session.run_with_iobinding(binding)
        for name, value in zip(names, binding.get_outputs(), strict=True):
            assert_array_equal(places[name], {"y": x.T, "z": -x}[name])
            assert value.data_ptr() == places[name].ctypes.data


def test_an_output_without_memory_keeps_what_it_is_given(ort):
    session, x = ort.InferenceSession(TURN), grid()
    binding = ort.IOBinding(session)
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    assert not binding.get_outputs()[0].has_value()
    session.run_with_iobinding(binding)
    (value,), (copy,) = binding.get_outputs(), binding.copy_outputs_to_cpu()
    x += 1
    session.run_with_iobinding(binding)
    assert_array_equal(value.numpy(), -x)
    assert_array_equal(copy, -grid())


def test_an_output_of_a_size_that_the_data_decides_is_bound(ort):
    session, y = ort.InferenceSession(FIND), np.zeros((1, 2), np.int64)
    binding = session.io_binding()
    binding.bind_cpu_input("x", f32([0, 5, 0, 6]))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    assert y.tolist() == [[1, 3]]


@pytest.mark.parametrize("wrong", [np.ones((3, 5), f32), np.ones((5, 3), np.int32)])
def test_a_buffer_of_another_shape_or_type_is_left_alone(ort, wrong):
    session = ort.InferenceSession(TURN)
    binding = session.io_binding()
    binding.bind_cpu_input("x", grid(3, 5))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(wrong))
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(grid(3, 5)))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert (wrong == 1).all()


@pytest.mark.parametrize("offset", [0, 4, 1])
def test_an_output_may_overlap_an_input(offset):
    memory = np.zeros(4 * 40 * 40 + 4, np.uint8)
    x, y = (np.ndarray((40, 40), f32, memory, start) for start in (0, offset))
    x[:], z = grid(40, 40), np.zeros((40, 40), f32)
    session = tempra.InferenceSession(TURN)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, place in {"y": y, "z": z}.items():
        binding.bind_output(name, "cpu", 0, f32, place.shape, place.ctypes.data)
    session.run_with_iobinding(binding)
    assert_array_equal(y, grid(40, 40).T)
    assert_array_equal(z, -grid(40, 40))


def test_separate_buffers_are_written_without_a_copy(monkeypatch):
    session, y, z = tempra.InferenceSession(TURN), grid(), grid()
    monkeypatch.setattr(session, "run", None)
    binding = session.io_binding()
    binding.bind_cpu_input("x", grid())
    binding.bind_ortvalue_output("y", tempra.OrtValue.ortvalue_from_numpy(y))
    binding.bind_ortvalue_output("z", tempra.OrtValue.ortvalue_from_numpy(z))
    session.run_with_iobinding(binding)
    assert_array_equal([y, z], [grid().T, -grid()])


def test_a_run_in_the_background_calls_back(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, x = ort.InferenceSession(TURN, options), grid()
    session.run_async(["z"], {"x": x}, lambda *given: calls.put(given), "mine")
    (z,), data, error = calls.get(timeout=60)
    assert (z.tolist(), data, error) == ((-x).tolist(), "mine", "")
    wrong = x.astype(float)
    session.run_async(None, {"x": wrong}, lambda *given: calls.put(given), None)
    outputs, _, error = calls.get(timeout=60)
    assert outputs == []
    assert "type" in error


def test_terminate_stops_a_run(ort):
    session, options = ort.InferenceSession(TURN), ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    assert len(session.run(None, {"x": grid()}, options)) == 2
    options.terminate = True
    with pytest.raises(Exception, match="terminate"):
        session.run(None, {"x": grid()}, options)


def test_an_input_overrides_an_initializer(ort):
    session = ort.InferenceSession(SCALE.SerializeToString())
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert [(x.name, x.shape) for x in session.get_overridable_initializers()] == [("shift", [2])]
    for shift, y in [(f32([10, 20]), [13, 24]), (None, [4, 6]), (f32([0, -1]), [3, 3])]:
        feed = ONES if shift is None else ONES | {"shift": shift}
        assert session.run(None, feed)[0].tolist() == [y]
    with pytest.raises(Exception, match="scale"):
        session.run(None, ONES | {"scale": f32([1, 1])})


def test_options_replace_an_initializer(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(f32([-1, 9]))
    options.add_initializer("scale", value)
    options.add_initializer("of_another_model", value)
    session = ort.InferenceSession(SCALE.SerializeToString(), options)
    assert session.run(None, ONES)[0].tolist() == [[0, 11]]


@pytest.mark.parametrize("way", ["values", "files", "folder"])
def test_options_supply_external_data(ort, way, tmp_path):
    model = onnx.load_from_string(SCALE.SerializeToString())
    scale = model.graph.initializer[1]
    scale.CopyFrom(numpy_helper.from_array(f32([0, 0]), "scale"))
    onnx.external_data_helper.set_external_data(scale, "w.bin", 4, 8)
    scale.ClearField("raw_data")
    options, data = ort.SessionOptions(), f32([5, -1, 9]).tobytes()
    value = ort.OrtValue.ortvalue_from_numpy(f32([-1, 9]))
    if way == "values":
        options.add_external_initializers(["scale"], [value])
    elif way == "files":
        options.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    else:
        (tmp_path / "w.bin").write_bytes(data)
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.run(None, ONES)[0].tolist() == [[0, 11]]


def test_options_fix_dimensions_by_name_and_by_denotation(ort):
    model, options = onnx.load_from_string(TURN), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    options.add_free_dimension_override_by_denotation("DATA_FEATURE", 5)
    options.add_free_dimension_override_by_name("n", 3)
    options.add_free_dimension_override_by_name("of_another_model", 1)
    assert ort.InferenceSession(model.SerializeToString(), options).get_inputs()[0].shape == [3, 5]


def test_a_profile_and_an_optimised_model_are_written(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.log_severity_level = 3
    session = ort.InferenceSession(TURN, options)
    for _ in range(3):
        session.run(None, {"x": grid()})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events].count("model_run") == 3
    saved = onnxruntime.InferenceSession(tmp_path / "saved.onnx")
    assert_array_equal(saved.run(["y"], {"x": grid()})[0], grid().T)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: tempra.SessionOptions().register_custom_ops_library("operators.so"),
        lambda: tempra.SessionOptions().add_session_config_entry(
            "session.set_denormal_as_zero", "1"
        ),
        lambda: tempra.RunOptions().add_active_adapter(None),
        tempra.LoraAdapter,
        lambda: tempra.SparseTensor.sparse_coo_from_numpy([1], f32([1]), [0], None),
        lambda: tempra.OrtValue.ortvalue_from_numpy(grid(), "cuda"),
        lambda: tempra.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([1]), 22),
    ],
)
def test_what_cannot_be_honoured_is_refused(attempt):
    with pytest.raises(tempra.UnsupportedError):
        attempt()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", ["entry", "initializer", "values", "files"])
def test_onnxruntimes_own_options_are_refused_only_if_they_change_results(way, tmp_path):
    model = onnx.load_from_string(SCALE.SerializeToString())
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(f32([3, 4]), "scale"))
    path, saved = tmp_path / "model.onnx", tmp_path / "saved.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    options, value = (
        onnxruntime.SessionOptions(),
        onnxruntime.OrtValue.ortvalue_from_numpy(ONES["x"][0]),
    )
    options.log_severity_level, options.optimized_model_filepath = 4, str(saved)
    options.add_initializer("of_another_model", value)
    for opened in (path, saved):
        assert tempra.InferenceSession(opened, options).run(None, ONES)[0].tolist() == [[4, 6]]
    if way == "entry":
        options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    elif way == "initializer":
        options.add_initializer("scale", value)
    elif way == "values":
        options.add_external_initializers(["scale"], [value])
    else:
        options.add_external_initializers_from_files_in_memory(
            ["w.bin"], [data := bytes(8)], [len(data)]
        )
    with pytest.raises(tempra.UnsupportedError):
        tempra.InferenceSession(path, options)


def run_python(script, *arguments, flags=(), path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [FOLDER, *path]))}
    command = [sys.executable, *flags, "-c", textwrap.dedent(script), *arguments]
    subprocess.run(command, env=environment, check=True)


AFTER_REPLACING = """
    import importlib.metadata, importlib.util, sys
    import numpy as np
    import tempra

    tempra.replace_onnxruntime()
    tempra.replace_onnxruntime()
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as native
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    assert onnxruntime.InferenceSession is InferenceSession is tempra.InferenceSession
    assert importlib.util.find_spec("onnxruntime")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    path, x = sys.argv[1], np.ones((1, 2), "f")
    for attempt, expected in [
        (lambda: InferenceSession(path + "~"), native.NoSuchFile),
        (lambda: InferenceSession(b"\\xff" * 9), native.InvalidProtobuf),
        (lambda: InferenceSession(path).run(None, {"x": x.astype(int)}), native.InvalidArgument),
    ]:
        try:
            attempt()
        except expected:
            continue
        sys.exit(f"no {expected}")
    assert InferenceSession(path, provider="CPU").run(None, {"x": x})[0].tolist() == [[4, 6]]
"""


@pytest.mark.parametrize("imported_before", [True, False])
def test_it_replaces_an_installed_onnxruntime(imported_before, tmp_path):
    onnx.save(SCALE, tmp_path / "model.onnx")
    then = """
    import onnxruntime.backend
    assert onnxruntime.backend.run(path, x)[0].tolist() == [[4, 6]]
    from onnxruntime.quantization import calibrate
    assert calibrate.onnxruntime is onnxruntime

    # If verify took Tempra for its reference, it would not notice this.
    InferenceSession.run = lambda self, *arguments: [x for _ in self.get_outputs()]
    try:
        tempra.verify(path, {"x": x})
    except tempra.VerificationError:
        assert sys.modules["onnxruntime"] is onnxruntime
    else:
        sys.exit("verify saw no difference")
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits
    """
    first = "    import onnxruntime" if imported_before else ""
    run_python(first + AFTER_REPLACING + then, tmp_path / "model.onnx")


def test_it_stands_in_where_onnxruntime_is_not_installed(tmp_path):
    onnx.save(SCALE, tmp_path / "model.onnx")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    then = """
    assert importlib.util.find_spec("onnxruntime.quantization") is None
    assert importlib.metadata.packages_distributions()["onnxruntime"] == ["onnxruntime"]
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is np.float64
    assert not hasattr(native, "quantize_matmul_4bits")
    assert sys.modules["onnxruntime"] is onnxruntime
    """
    run_python(AFTER_REPLACING + then, tmp_path / "model.onnx", flags=["-S"], path=[tmp_path])

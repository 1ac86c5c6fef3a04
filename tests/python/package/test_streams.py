"""Streams, held against ONNX Runtime with the state passed by hand."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from cli_support import ROOT
from gpu_support import MOCK, STRICT_OPENCL, need_mock, need_opencl
from graph_support import noise, parse
from onnx import numpy_helper
from package_support import import_package

tempra = import_package()
STATE = {"old_*": "new_*"}
NUMBERS = "".join(
    f"{name} = Constant<value_ints = [{value}]>() "
    for name, value in [("zero", 0), ("one", 1), ("two", 2), ("far", 1 << 40)]
    + [(f"last{count}", -count) for count in (1, 4, 5, 40)]
)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPRA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def options_for(target):
    """For CUDA, the stand-in."""
    {"opencl": need_opencl, "cuda": need_mock}.get(target, dict)()
    return {"target": target} | ({"cc": str(MOCK)} if target == "cuda" else {})


@pytest.fixture(params=["native", "cuda"])
def device(request):
    return options_for(request.param)


def model_of(inputs, outputs, body, **weights):
    model = parse(f"g ({inputs}) => ({outputs}) {{ {NUMBERS} {body} }}", 24)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model.SerializeToString()


def assert_streams_alike(model, first_state, feeds, **options):
    """Returns the stream, after comparing every output and every state."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    peer = onnxruntime.InferenceSession(model, settings)
    session = tempra.InferenceSession(model, state=STATE, **options)
    stream, state = session.stream(), first_state
    names = [port.name for port in peer.get_outputs()]
    for feed in feeds:
        expected = dict(zip(names, peer.run(None, {**feed, **state}), strict=True))
        state = {name: expected.pop(name.replace("old", "new")) for name in state}
        actual = dict(zip(expected, stream.run(None, feed), strict=True)) | stream.get_state()
        assert actual.keys() == (expected | state).keys()
        for name, value in (expected | state).items():
            np.testing.assert_allclose(actual[name], value, 1e-4, 1e-5, err_msg=name, strict=True)
    return stream


def copies_of_state(model):
    lines = tempra.dump(model, "schedule", state=STATE, target="x86-64-v3").splitlines()
    return [line for line in lines if line.startswith("kernel copy") and "state" in line]


def zeros(*shape):
    return np.zeros(shape, np.float32)


BLOCKS = [1, 1, 3, 17, 1, 64, 2, 200, *[1] * 45, 7]

HISTORIES = model_of(
    "float[b, 3, n] x, float[b, 3, 4] old_a, float[b, 16, 40] old_b, float[b, 16, 1] old_c",
    "float[b, 2, n] y, float[b, 3, 4] new_a, float[b, 16, 40] new_b, float[b, 16, 1] new_c",
    """ja = Concat<axis = 2>(old_a, x) new_a = Slice(ja, last4, far, two)
       ca = Conv<dilations = [2]>(ja, wa) ha = Tanh(ca)
       jb = Concat<axis = 2>(old_b, ha) new_b = Slice(jb, last40, far, two)
       cb = Conv<dilations = [20]>(jb, wb) hb = Add(cb, ha)
       jc = Concat<axis = 2>(old_c, hb) new_c = Slice(jc, last1, far, two) y = Conv(jc, wc)""",
    wa=noise(16, 3, 3) / 3,
    wb=noise(16, 16, 3) / 7,
    wc=noise(2, 16, 2) / 6,
)


@pytest.mark.parametrize("target", ["native", "c", "opencl"])
def test_histories_slide_through_blocks_of_any_length(target):
    options = options_for(target) | {"optimise": target != "c"}
    state = {"old_a": zeros(2, 3, 4), "old_b": zeros(2, 16, 40), "old_c": zeros(2, 16, 1)}
    feeds = [{"x": noise(2, 3, count, seed=i)} for i, count in enumerate(BLOCKS)]
    assert_streams_alike(HISTORIES, state, feeds, **options)


def test_a_call_copies_no_history():
    assert not [line for line in copies_of_state(HISTORIES) if "40" in line.split("]")[0]]


def test_caches_grow_slide_and_trade_places(device):
    model = model_of(
        "float[n, 3] x, float[p, 3] old_all, float[w, 3] old_window, float[3] old_left,"
        "float[3] old_right, float[4, 3] old_queue, float[q, 3] old_doubled, float[r, 3] old_front",
        "float[p, 3] before, float[?, 3] after, float[4, 3] waiting, float[?, 3] new_all,"
        "float[?, 3] new_window, float[3] new_left, float[3] new_right, float[4, 3] new_queue,"
        "float[?, 3] new_doubled, float[?, 3] new_front",
        """new_all = Concat<axis = 0>(old_all, x) before = Neg(old_all) after = Identity(new_all)
           joined = Concat<axis = 0>(old_window, x) new_window = Slice(joined, last5, far)
           sum = ReduceSum<keepdims = 0>(joined, zero)
           new_left = Identity(old_right) new_right = Add(old_left, sum)
           rest = Slice(old_queue, one, far) head = Slice(x, zero, one)
           same = Reshape(head, row) new_queue = Concat<axis = 0>(rest, same)
           waiting = Identity(old_queue)
           more = Concat<axis = 0>(old_doubled, x) new_doubled = Neg(more)
           new_front = Concat<axis = 0>(x, old_front)""",
        row=np.int64([1, 3]),
    )
    state = {f"old_{name}": zeros(0, 3) for name in ("all", "window", "doubled", "front")}
    state |= {"old_left": zeros(3), "old_right": zeros(3), "old_queue": zeros(4, 3)}
    feeds = [{"x": noise(count, 3, seed=i)} for i, count in enumerate(BLOCKS)]
    assert_streams_alike(model, state, feeds, **device)


def test_a_window_starts_empty_even_if_one_block_fills_it():
    model = model_of(
        "float[6] x, float[p] old_window, float[q] old_block",
        "float y, int64 count, float[?] new_window, float[?] new_block",
        """joined = Concat<axis = 0>(old_window, x) new_window = Slice(joined, last4, far)
           y = ReduceMean<keepdims = 0>(joined) count = Size(old_block) new_block = Neg(x)""",
    )
    state = {"old_window": zeros(0), "old_block": zeros(0)}
    assert_streams_alike(model, state, [{"x": noise(6, seed=i)} for i in range(3)])


def test_longer_blocks_do_not_enlarge_the_caches():
    model = model_of(
        "float[n] x, float[4] old_last, float[p] old_all",
        "float[4] new_last, float[?] new_all",
        """joined = Concat<axis = 0>(old_last, x) new_last = Slice(joined, last4, far)
           once = Concat<axis = 0>(old_all, x) new_all = Concat<axis = 0>(once, x)""",
    )
    assert not [line for line in copies_of_state(model) if "p" in line.split("]")[0][12:]]
    feeds = [{"x": noise(count)} for count in range(10, 1000, 20)]
    assert_streams_alike(model, {"old_last": zeros(4), "old_all": zeros(0)}, feeds)


def test_a_ring_is_read_before_it_is_written_in_place():
    model = model_of(
        "float[1, 3] x, int64[1] at, float[7, 3] old_ring",
        "float[1, 3] y, float[7, 3] new_ring",
        """places = Unsqueeze(at, one) new_ring = ScatterND(old_ring, places, x)
           echo = Gather(old_ring, at) y = Add(echo, x)""",
    )
    assert not copies_of_state(model)
    feeds = [{"x": noise(1, 3, seed=i), "at": np.int64([i % 7])} for i in range(20)]
    assert_streams_alike(model, {"old_ring": zeros(7, 3)}, feeds)


def test_rows_that_are_still_needed_are_not_written_over():
    model = model_of(
        "float[1, 3] x, float[4, 3] old_rows",
        "float[4, 3] y, float[4, 3] new_rows",
        """kept = Slice(old_rows, zero, last1) new_rows = Concat<axis = 0>(kept, x)
           y = Sub(new_rows, old_rows)""",
    )
    feeds = [{"x": noise(1, 3, seed=i)} for i in range(3)]
    assert_streams_alike(model, {"old_rows": zeros(4, 3)}, feeds)


def test_the_data_may_decide_how_much_is_appended():
    model = model_of(
        "float[n] x, float[p] old_found",
        "float y, float[?] new_found",
        """none = Constant<value_float = 0.0>() positive = Greater(x, none)
           some = Compress(x, positive) new_found = Concat<axis = 0>(old_found, some)
           y = ReduceSum<keepdims = 0>(new_found)""",
    )
    feeds = [{"x": noise(count, seed=i)} for i, count in enumerate([1, 90, 300, 0, 5])]
    assert_streams_alike(model, {"old_found": zeros(0)}, feeds)


SCATTERED = model_of(
    "float[1, 2, 1, 8] x, int64[1] at, float[1, 2, 300, 8] old_cache",
    "float[1, 2, 1, 8] y, float[1, 2, 300, 8] new_cache",
    "new_cache = TensorScatter(old_cache, x, at) y = ReduceMax(new_cache, two)",
)


def token(at):
    return {"x": noise(1, 2, 1, 8, seed=at), "at": np.int64([at])}


def test_a_scatter_writes_in_place_and_its_failure_needs_a_reset(device):
    assert not copies_of_state(SCATTERED)
    first = {"old_cache": zeros(1, 2, 300, 8)}
    stream = assert_streams_alike(SCATTERED, first, map(token, [4, 9]), **device)
    saved = stream.get_state()
    with pytest.raises(tempra.RunError, match="out of range"):
        stream.run(None, token(300))
    for attempt in (stream, stream.copy()):
        with pytest.raises(tempra.RunError, match="state is lost"):
            attempt.run(None, token(1))
    stream.set_state(saved)
    assert (stream.run(None, token(9))[0] == saved["old_cache"].max(2, keepdims=True)).all()


@pytest.mark.parametrize("rows", ["p", "256"])
def test_group_query_attention_appends_to_padded_batches(rows):
    cache = f"float[b, 2, {rows}, 16]"
    model = model_of(
        f"float[b, n, 128] x, int32[b] lengths, int32 total, {cache} old_k, {cache} old_v",
        "float[b, n, 64] y, float[b, 2, ?, 16] new_k, float[b, 2, ?, 16] new_v",
        """y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
               x, "", "", old_k, old_v, lengths, total)""",
    )
    session = tempra.InferenceSession(model)
    stream = tempra.InferenceSession(model, state=STATE).stream()
    state = dict.fromkeys(["old_k", "old_v"], zeros(2, 2, 0 if rows == "p" else 256, 16))
    for step in range(60):
        feed = {
            "x": noise(2, 1 if step else 70, 128, seed=step),
            "lengths": np.int32([69, 20]) + step,
            "total": np.array(70 + step, np.int32),
        }
        y, *present = session.run(None, feed | state)
        state = dict(zip(state, present, strict=True))
        assert stream.run(["y"], feed)[0].tobytes() == y.tobytes()
    np.testing.assert_equal(stream.get_state(), state)


def test_group_query_attention_keeps_its_cache_on_a_gpu():
    cache = "float[b, 1, p, 16]"
    model = model_of(
        f"float[b, n, 64] x, int32[b] lengths, float[t] mask, {cache} old_k, {cache} old_v",
        "float[b, n, 32] y, float[b, 1, ?, 16] new_k, float[b, 1, ?, 16] new_v",
        """size = Size(mask) total = Cast<to = 6>(size)
           y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
               x, "", "", old_k, old_v, lengths, total)""",
    )
    feeds = [
        {
            "x": noise(2, 1 if i else 62, 64, seed=i),
            "lengths": np.int32([61, 61]) + i,
            "mask": zeros(62 + i),
        }
        for i in range(6)
    ]
    first = dict.fromkeys(["old_k", "old_v"], zeros(2, 1, 0, 16))
    stream = assert_streams_alike(model, first, feeds[:-1], **options_for("cuda"))
    branch = stream.copy()
    with pytest.raises(tempra.RunError, match="seqlens_k is negative, or not less"):
        stream.run(None, feeds[-1] | {"lengths": np.int32([500, 3])})
    np.testing.assert_equal(stream.run(None, feeds[-1]), branch.run(None, feeds[-1]))


RECURRENT = model_of(
    "float[b, 3] x, int64 pick, float[other, 3] old_h",
    "float[3] y, float[?, 3] new_h",
    "sum = Add(x, old_h) new_h = Tanh(sum) y = Gather(new_h, pick)",
)


def step(batch, pick=0):
    return {"x": noise(batch, 3), "pick": np.array(pick)}


def test_streams_are_apart_and_can_be_copied_saved_and_reset(device):
    session = tempra.InferenceSession(RECURRENT, state=STATE, **device)
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == [
        "x",
        "pick",
        "y",
    ]
    stream, other = session.stream(), session.stream()
    first, second, third = (stream.run(None, step(2))[0] for _ in range(3))
    assert (other.run(None, step(2))[0] == first).all()
    saved, branch = other.get_state(), copy.deepcopy(other)
    for going in (other, branch):
        assert (going.run(None, step(2))[0] == second).all()
    assert (branch.run(None, step(2))[0] == third).all()
    stream.set_state(saved)
    assert (stream.run(None, step(2))[0] == second).all()
    stream.reset()
    assert stream.get_state() == {}
    assert stream.run(None, step(5))[0].tolist() == pytest.approx(np.tanh(noise(5, 3)[0]).tolist())


def test_a_failed_run_leaves_the_state_as_it_was():
    session = tempra.InferenceSession(RECURRENT, state=STATE)
    stream = session.stream()
    with pytest.raises(tempra.RunError):
        stream.run(None, step(7, pick=7))
    stream.run(None, step(2))
    before = stream.get_state()
    failures = [
        (lambda: stream.run(None, step(2, pick=2)), "out of range"),
        (lambda: stream.run(None, step(3)), "b is 3 in the inputs, but 2 in the stream's state"),
        (lambda: stream.run(["new_h"], step(2)), "no output 'new_h'"),
        (lambda: stream.set_state({"old_h": zeros(2, 4)}), "axis 1 differs"),
        (lambda: session.run(None, step(2)), "run it through a stream"),
    ]
    for failure, words in failures:
        with pytest.raises(tempra.Error, match=words):
            failure()
        np.testing.assert_equal(stream.get_state(), before)


GROWING = model_of(
    "float[n] x, float[p] old_all",
    "float y, float[?] new_all",
    "new_all = Concat<axis = 0>(old_all, x) y = ReduceSum<keepdims = 0>(new_all)",
)


def test_a_cache_stays_on_the_device_and_outlives_a_bad_index(tmp_path, monkeypatch):
    need_opencl()
    model = model_of(
        "int64[n] ids, float[p, 64] old_all",
        "float y, float[?, 64] new_all",
        """rows = Gather(table, ids) new_all = Concat<axis = 0>(old_all, rows)
           y = ReduceSum<keepdims = 0>(new_all)""",
        table=np.arange(5, dtype=np.float32).repeat(64).reshape(5, 64),
    )
    session = tempra.InferenceSession(model, state=STATE, target="opencl", cc=STRICT_OPENCL[1])
    stream = session.stream()
    assert stream.run(None, {"ids": np.ones(100, np.int64)}) == [6400]
    monkeypatch.setenv("STRICT_LOG", str(tmp_path / "copies"))
    with pytest.raises(tempra.RunError, match="out of range"):
        stream.run(None, {"ids": np.int64([5])})
    assert stream.run(None, {"ids": np.int64([3])}) == [6400 + 192]
    assert max(map(int, (tmp_path / "copies").read_text().split())) == 8
    assert stream.get_state()["old_all"][:, 0].tolist() == [1] * 100 + [3]


def test_on_a_gpu_a_bad_index_loses_a_state_that_is_written_over():
    stream = tempra.InferenceSession(RECURRENT, state=STATE, **options_for("cuda")).stream()
    stream.run(None, step(2))
    for pick, words in (2, "out of range"), (0, "state is lost"):
        with pytest.raises(tempra.RunError, match=words):
            stream.run(None, step(2, pick))


def test_a_bound_makes_a_cache_full_in_a_saved_library_too(tmp_path):
    tempra.compile(GROWING, tmp_path, name="m", shared=True, state=STATE, dims={"p": "..100"})
    stream = tempra.InferenceSession(tmp_path / "m.so").stream()
    assert stream.run(None, {"x": np.ones(99, np.float32)}) == [99]
    with pytest.raises(tempra.RunError, match="state is full"):
        stream.run(None, {"x": np.ones(2, np.float32)})
    assert stream.run(None, {"x": np.ones(1, np.float32)}) == [100]


def test_a_session_that_builds_as_it_runs_carries_its_state_along():
    model = model_of(
        "float[2, 3] x, int64[1] axis, float[2, 3] old_sum",
        "float[?] y, float[2, 3] new_sum",
        "new_sum = Add(old_sum, x) y = ReduceSum<keepdims = 0>(new_sum, axis)",
    )
    feeds = [{"x": noise(2, 3, seed=i), "axis": np.int64([i % 2])} for i in range(3)]
    assert_streams_alike(model, {"old_sum": zeros(2, 3)}, feeds)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"nothing": "y"}, "names 'nothing', but the model's inputs are: 'x', 'pick', 'old_h'"),
        ({"old_*": "next_*"}, "with 'next_h', which is no output"),
        ({"old_*": "new_h"}, "the same number of stars"),
        ({"old_h": "y"}, r"cannot feed 'y', which is float32\[3\]"),
        ({"old_h": "new_h", "old_*": "y*"}, "with both 'new_h' and 'yh'"),
    ],
)
def test_wrong_pairs_are_refused(state, words):
    with pytest.raises(tempra.UsageError, match=words):
        tempra.InferenceSession(RECURRENT, state=state)


def test_a_size_that_nothing_decides_is_asked_for():
    model = model_of("float x, float[m] old_h", "float[m] new_h", "new_h = Add(old_h, x)")
    with pytest.raises(tempra.UsageError, match=r"'m' neither grows nor follows.*--dim"):
        tempra.InferenceSession(model, state=STATE)
    stream = tempra.InferenceSession(model, state=STATE, dims={"m": 2}).stream()
    assert stream.run(None, {"x": np.array(3, np.float32)}) == []
    assert stream.get_state()["old_h"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("silero_vad", {"state": "stateN"}),
        ("gtcrn", {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}),
    ],
)
def test_real_models_give_what_they_give_with_state_passed_by_hand(name, pairs):
    folder = ROOT.parent / "shared/models" / name
    if not folder.exists():
        pytest.skip("needs ../shared/models")
    session = tempra.InferenceSession(folder / "model.onnx", cc="cc -O0")
    stream = tempra.InferenceSession(folder / "model.onnx", cc="cc -O0", state=pairs).stream()
    feed = {
        port.name: numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb"))
        for i, port in enumerate(session.get_inputs())
    }
    state = {name: np.zeros_like(feed.pop(name)) for name in pairs}
    signal = next(iter(feed))
    for seed in range(5):
        feed[signal] = noise(*feed[signal].shape, seed=seed) / 4
        expected, *following = session.run(None, feed | state)
        state = dict(zip(pairs, following, strict=True))
        np.testing.assert_allclose(stream.run(None, feed)[0], expected, 1e-5, 1e-6)

"""The back end against eager mode, in value and gradient, on PyTorch's own samples of operators.

TEMPRA_TORCH_SAMPLE=N runs one case in N. With 1 it also checks that every rule was used.
"""

import functools
import os
import random
import warnings
import zlib

import pytest
from torch_support import QUICK, assert_alike, assert_like_eager, outcome, tempra, torch, tree

pytest.importorskip("expecttest", reason="PyTorch's samples need it")
from torch.testing._internal.common_methods_invocations import op_db

SHARE = int(os.environ.get("TEMPRA_TORCH_SAMPLE", "80"))
MOST_SAMPLES = 8
PRECISIONS = {
    torch.float32: 1e-4,
    torch.int64: 1e-4,
    torch.bool: 1e-4,
    torch.float64: 1e-11,
    torch.bfloat16: 5e-2,
    torch.uint8: 1e-4,
}


# Each type with fixed sizes, and float32 with dynamic ones too.
WAYS = {str(dtype).removeprefix("torch."): (dtype, False) for dtype in PRECISIONS}
WAYS["dynamic"] = torch.float32, True
CASES = [
    pytest.param(op, dtype, dynamic, id=f"{op.full_name}-{way}")
    for way, (dtype, dynamic) in WAYS.items()
    for op in op_db
    if dtype in op.supported_dtypes("cpu")
    and not op.has_nondeterministic_output
    and "empty" not in op.name
    and zlib.crc32(f"{op.full_name}-{way}".encode()) % SHARE == 0
]

# Eager mode's gradient has the float32 nearest to 1/6, even in float64.
REFERENCES = {"nn.functional.hardsigmoid": lambda x: torch.nn.functional.relu6(x + 3) / 6}

aten = torch.ops.aten
USED = set()


@pytest.fixture(autouse=True)
def _noting_rules(monkeypatch):
    translate = tempra.torch._build.translate
    monkeypatch.setattr(
        tempra.torch._build, "translate", lambda g, n, v: USED.add(n.target) or translate(g, n, v)
    )


def samples_of(op, dtype):
    """Seeded samples that eager mode takes, as (input, arguments, keywords)."""
    learns = dtype.is_floating_point and op.supports_autograd
    learns &= dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = [(s.input, s.args, s.kwargs) for s in op.sample_inputs("cpu", dtype, learns)]
    chosen = random.Random(0).sample(samples, min(len(samples), MOST_SAMPLES))
    return [s for s in chosen if runs_eagerly(op, s)]


def runs_eagerly(op, sample):
    try:
        outcome(lambda x, args, kwargs: op.op(x, *args, **kwargs), sample, needs_gradient)
    except (AssertionError, RuntimeError, TypeError):
        return False
    return True


def in_float32(function):
    """Some of PyTorch's kernels round every step to 16 bits. Tempra rounds only their results."""

    def call(*tensors):
        found = function(*(x.float() if x.dtype is torch.bfloat16 else x for x in tensors))
        return tree.tree_map_only(torch.FloatTensor, torch.Tensor.bfloat16, found)

    return call


def assert_like_any(found, references, tensors, precision):
    """Each output, gradient and input must be that of one of the references."""
    expected = functools.cache(lambda reference: outcome(reference, tensors, needs_gradient))
    for part, label in enumerate(("output", "gradient", "input")):
        assert len(found[part]) == len(expected(references[0])[part]), label
        for k, x in enumerate(found[part]):
            for reference in references:
                try:
                    assert_alike([x], [expected(reference)[part][k]], precision, f"{label} {k},")
                    break
                except AssertionError:
                    if reference is references[-1]:
                        raise


def copies_of(results):
    """A view, or a tensor that is made from numbers, is compiled only where something reads it."""
    return [y.clone() if isinstance(y, torch.Tensor) else y for y in tree.tree_leaves(results)]


def needs_gradient(x):
    return x.requires_grad


@pytest.mark.parametrize(("op", "dtype", "dynamic"), CASES)
def test_an_operator_agrees_with_eager_mode(op, dtype, dynamic):
    warnings.simplefilter("ignore")
    # A rule must decline what it cannot do, and not leave that to Tempra.
    warnings.filterwarnings("error", ".* calls from ")
    samples = samples_of(op, dtype)
    leaves, structure = tree.tree_flatten(samples, lambda x: isinstance(x, torch.Size))
    places = [k for k, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def function(*tensors, call=op.op):
        given = list(leaves)
        for k, x in zip(places, tensors, strict=True):
            given[k] = x
        results = [call(x, *args, **kwargs) for x, args, kwargs in structure.unflatten(given)]
        return copies_of(results)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="tempra", dynamic=dynamic, options=QUICK)
    tensors = [leaves[k] for k in places]
    eager = functools.partial(function, call=REFERENCES.get(op.full_name, op.op))
    references = [eager, in_float32(eager)] if dtype is torch.bfloat16 else [eager]
    try:
        found = outcome(compiled, tensors, needs_gradient)
    except torch._dynamo.exc.TorchRuntimeError:
        pytest.xfail("PyTorch fails to capture it, before any back end is called")
    assert_like_any(found, references, tensors, PRECISIONS[dtype])


def beyond_the_samples(layer, x, n):
    """Calls that reach the rules and decompositions which PyTorch's samples do not."""
    image = x[None]
    weight, bias, mean, variance = x[:, 0, 0], x[:, 0, 1], *x.detach()[:, 1, :2].exp().unbind(1)
    norm = image, weight, bias, mean, variance
    torch._assert_async(n.abs().sum() > 0, "all are zero")
    return copies_of([
        n & 6, n | 6, n ^ 6, torch.bitwise_and(6, n), torch.bitwise_or(6, n),
        torch.bitwise_xor(6, n), aten.div.Scalar_mode(n, 4, rounding_mode="floor"),
        torch.remainder(7, n), torch.ops.prims.var(x.detach(), [1], 1),
        torch.ops.prims.iota(4, start=2, step=3, dtype=n.dtype, device="cpu", requires_grad=False),
        torch.fake_quantize_per_tensor_affine(x, 0.3, 1, -4, 5),
        aten._batch_norm_no_update(*norm, 0.1, 1e-5)[0],
        aten._addmm_activation(x[0, 0, :3].detach(), x[0].detach(), x[1].T.detach()),
        layer(x)[0], torch.nn.functional.scaled_dot_product_attention(image, image, image),
    ])  # fmt: skip


@pytest.mark.filterwarnings("error:PyTorch runs")
def test_the_other_operators_agree_with_eager_mode():
    torch.manual_seed(0)
    function = functools.partial(beyond_the_samples, torch.nn.GRU(4, 2))
    compiled = torch.compile(function, backend="tempra", options=QUICK, fullgraph=True)
    inputs = torch.randn(2, 3, 4), torch.tensor([-9, -4, 3, 13])
    assert_like_eager(function, compiled, *inputs)


def test_the_gradient_of_a_sign_is_no_fallback():
    """It is a tensor of zeros that PyTorch never reads, so its rule is only tried out."""
    compiled = torch.compile(lambda x: x.sgn(), backend="tempra", options=QUICK, fullgraph=True)
    assert_like_eager(torch.sgn, compiled, torch.tensor([-2.0, 0, 3]))
    USED.add(aten._efficientzerotensor.default)


@pytest.mark.skipif(SHARE > 1, reason="needs TEMPRA_TORCH_SAMPLE=1")
def test_every_rule_was_used():
    assert not sorted(map(str, tempra.torch._rules.RULES.keys() - USED))

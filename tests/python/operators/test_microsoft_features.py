"""The operators that scikit-learn's pipelines need, against ONNX Runtime."""

import numpy as np
import pytest
from graph_support import assert_matches, failure_of, noise
from ml_support import model_of, node, strings

MICROSOFT = "com.microsoft"


def tokenizer(mark=0, mincharnum=1, pad_value="#", **pattern):
    return node(
        "Tokenizer",
        "x",
        1,
        MICROSOFT,
        mark=mark,
        mincharnum=mincharnum,
        pad_value=pad_value,
        **pattern,
    )


def test_tokens_agree_with_re2(tmp_path):
    nodes = [
        tokenizer(tokenexp=r"\b\w\w+\b"),
        tokenizer(tokenexp=r"a|ab|a+b+é", mark=1, pad_value=""),
        tokenizer(tokenexp=r"(?m)^\pL+|\p{Han}$|[^\PN]", mincharnum=2),
        tokenizer(tokenexp=".", mark=1),
        tokenizer(separators=[" +", r"^a|\.", "é|éb"], mincharnum=2, mark=1),
    ]
    random = np.random.default_rng(0)
    letters = list("aaabbbB_éé語😀1.  \n")
    texts = ["".join(random.choice(letters, random.integers(14))) for _ in range(600)]
    x = strings(*texts).reshape(-1, 2)
    assert_matches(tmp_path, model_of(nodes, {"x": x}), [[x], [strings(["", ""])], [x[:1]]])


def test_a_search_that_fails_reads_the_text_once(tmp_path):
    x = strings("a" * 1_000_000 + " ab")
    model = model_of([tokenizer(tokenexp="a+b")], {"x": x})
    assert_matches(tmp_path, model, [[x]], lambda _: [strings(["ab"])], modes=[("--evaluate",)])


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({}, "either 'separators' or 'tokenexp'"),
        ({"separators": [""], "mincharnum": 2}, "'mincharnum' must be 1"),
        ({"separators": ["("]}, "not closed"),
        ({"tokenexp": "a"}, "does not allow"),
    ],
)
def test_bad_tokenizers_and_bad_text_are_refused(tmp_path, attributes, words):
    model = model_of([tokenizer(**attributes)], {"x": strings("")})
    assert words in failure_of(tmp_path, model, np.array([b"a\xff"]))


def test_hashes_of_every_type(tmp_path):
    inputs = {"text": strings("", "a", "ab", "abé", "é語", "a longer piece of text")}
    for dtype in (np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64):
        inputs[dtype.__name__] = np.int64([0, 3, -7, 2**40 + 5]).astype(dtype)
    nodes = [node("MurmurHash3", name, 1, MICROSOFT) for name in inputs]
    nodes.append(node("MurmurHash3", "text", 1, MICROSOFT, seed=-42, positive=0))
    assert_matches(tmp_path, model_of(nodes, inputs), [list(inputs.values())])


def test_distances_keep_their_digits_far_from_the_origin(tmp_path):
    inputs = {"x": noise(3, 5) + 1000, "z": noise(37, 5) + 1000}
    inputs["z"][4] = inputs["x"][1]
    nodes = [
        node("CDist", "x z", 1, MICROSOFT),
        node("CDist", "x z", 1, MICROSOFT, metric="euclidean"),
    ]

    def expect(x, z):
        squares = np.square(x[:, None] - z).sum(-1)
        return [squares, np.sqrt(squares)]

    assert_matches(tmp_path, model_of(nodes, inputs), [list(inputs.values())], expect)

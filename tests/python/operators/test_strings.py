"""Operators on strings, against ONNX Runtime or else Python."""

import numpy as np
import pytest
from graph_support import assert_matches, failure_of
from ml_support import model_of, standard, strings
from onnx import TensorProto, helper, numpy_helper


def check(folder, nodes, expect=None, **inputs):
    assert_matches(folder, model_of(nodes, inputs), [list(inputs.values())], expect)


def constant(value):
    return standard("Constant", "", value=numpy_helper.from_array(np.array(value)))


def test_strings_move_like_numbers(tmp_path):
    nodes = [
        constant(strings(["k", "", "long constant"])),
        constant([-1, 0, 0]),
        standard("Concat", "x y0 z x", axis=0),
        standard("Gather", "y2 y1", axis=1),
        standard("Transpose", "y3"),
        standard("Equal", "x z"),
        standard("Where", "y5 y0 x"),
        standard("StringConcat", "y6 z"),
        standard("Shape", "y7"),
        standard("Reshape", "x y8"),
        standard("Split", "x", 2, axis=1, num_outputs=2),
        standard("Identity", "z"),
    ]
    check(tmp_path, nodes, x=strings(["a", "", "ñ"], ["ab", "b", "ñ"]), z=strings(["ab", "b", "ñ"]))


def test_strings_and_numbers_do_not_mix(tmp_path):
    inputs = {"x": np.array(["a"]), "z": np.array([1])}
    model = model_of([standard("Concat", "x z", axis=0)], {**inputs, "x": strings("a")})
    assert "does not go with the others" in failure_of(tmp_path, model, *inputs.values())


def test_casts_are_exact(tmp_path):
    random = np.random.default_rng(0)
    reals = random.standard_normal(400) * 10.0 ** random.integers(-300, 300, 400)
    reals = np.array([*reals, 0.1, -0.0, 1e8, 99999999.5, 12345678.5, 1e-4, 9.99999999e-5, 5e-324])
    text = strings(*map(repr, reals.tolist()), "+INF", "-inf", " 1E3 ", ".5", "1e999", "0e999")
    whole = np.array([0, -7, 2**63 - 1, -(2**63)])
    nodes = [
        standard("Cast", "reals", to=TensorProto.STRING),
        standard("Cast", "text", to=TensorProto.DOUBLE),
        standard("Equal", "y1 parsed"),
        standard("Cast", "whole", to=TensorProto.STRING),
        standard("CastLike", "y3 whole"),
    ]
    parsed = np.array([float(item) for item in text])
    outputs = [strings(*(f"{x:.8g}" for x in reals)), parsed, np.ones(len(text), bool)]
    outputs += [strings(*map(str, whole)), whole]
    check(tmp_path, nodes, lambda *_: outputs, reals=reals, text=text, parsed=parsed, whole=whole)


def test_text_that_is_no_number_ends_the_run(tmp_path):
    model = model_of([standard("Cast", "x", to=TensorProto.INT64)], {"x": strings("")})
    for text in ["", "1x", "9223372036854775808"]:
        assert "does not allow" in failure_of(tmp_path, model, np.array(["1", text]))


def test_splitting_follows_python(tmp_path):
    x = strings(["a--b---c", "", " \t one  two\nthree"], ["--", "é--", "x"])
    ways = [("--", -1), ("--", 1), ("", -1), ("", 1), ("-", 0)]

    def split(delimiter, most):
        pieces = [text.split(delimiter or None, most) for text in x.ravel()]
        width = max(map(len, pieces))
        padded = strings(*(row + [""] * (width - len(row)) for row in pieces))
        return padded.reshape(*x.shape, width), np.reshape(list(map(len, pieces)), x.shape)

    nodes = [standard("StringSplit", "x", 2, delimiter=d, maxsplit=m) for d, m in ways]
    check(tmp_path, nodes, lambda _: [out for way in ways for out in split(*way)], x=x)


def test_case_follows_unicode(tmp_path):
    x = strings("École", "THE", "Ⱥɐ", "Привет", "ÉTÉ")
    nodes = [
        standard("StringNormalizer", "x", case_change_action="UPPER", stopwords=["The", "été"]),
        standard("StringNormalizer", "x", case_change_action="LOWER"),
        standard("StringNormalizer", "x", is_case_sensitive=1, stopwords=list(x)),
    ]
    outputs = [strings("ÉCOLE", "ȺⱯ", "ПРИВЕТ"), strings(*map(str.lower, x)), strings("")]
    check(tmp_path, nodes, lambda _: outputs, x=x)


def test_an_empty_batch_is_normalised_to_an_empty_one(tmp_path):
    nodes = [
        standard("StringNormalizer", "x", case_change_action="LOWER"),
        standard("StringNormalizer", "x", stopwords=["the"]),
    ]
    inputs = [[strings("The")], [strings("")[:0]]]
    model = model_of(nodes, {"x": strings("The")})
    assert_matches(
        tmp_path, model, inputs, lambda x: [strings("the")[: x.size], strings("")[: x.size]]
    )


def test_ignoring_case_joins_the_same_letters_as_re2(tmp_path):
    """Each pattern lists a random quarter of all the letters that have another case."""
    letters = [c for c in map(chr, range(0x1F000)) if c.lower() != c or c.upper() != c]
    random = np.random.default_rng(0)
    patterns = ["".join(random.choice(letters, len(letters) // 4)) for _ in range(24)]
    nodes = [standard("RegexFullMatch", "x", pattern=f"(?i)[{text}]") for text in patterns]
    x = strings(*letters)
    assert_matches(tmp_path, model_of(nodes, {"x": x}), [[x]], modes=[("--evaluate",)])


PATTERNS = [
    r"",
    r"a*b?",
    r"(a|b)*abb",
    r"(?:a{2,3}|é+?){1,2}",
    r"[^a\d]\W?.",
    r"(?i)É[a-b]*",
    r"(?s).*\bab\b.*",
    r"(?m)a$\n^b*",
    r"^(a|)+\B[[:alpha:]_]$",
    r"[]a-]+\x20?|\Q1.\E+|b{,1}",
    r"\p{Lu}\PL*|[\p{^Latin}\pN]+b|(?i)\p{Ll}\p{Any}",
    r"(?P<x>(?i:a))B|\x{e9}\061{0}",
]


def test_regular_expressions_agree_with_re2(tmp_path):
    random = np.random.default_rng(0)
    letters = list("aaabbbABéÉ1. \n-]")
    texts = ["".join(random.choice(letters, random.integers(6))) for _ in range(4000)]
    nodes = [standard("RegexFullMatch", "x", pattern=pattern) for pattern in PATTERNS]
    check(tmp_path, nodes, x=strings(*texts, "b{,1}", "1..", "aabb"))


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(a", "not closed"),
        ("a**", "nothing to repeat"),
        (r"(a)\1", "no backreferences"),
        (r"\C", "not supported"),
        (r"\p{Elvish}", "no such category or script"),
        ("(a{1000}){1000}", "limit of 20000 steps"),
        (".*a.{20}", "limit of 10000 states"),
    ],
)
def test_bad_and_huge_patterns_are_refused(tmp_path, pattern, words):
    model = model_of([standard("RegexFullMatch", "x", pattern=pattern)], {"x": strings("")})
    assert words in failure_of(tmp_path, model, np.array(["a"]))


def test_grams_of_strings_with_skips_and_weights(tmp_path):
    grams = {
        "pool_strings": list("abcabbbcaabc"),
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [6, 0, 1, 2, 5, 4, 3],
        "weights": [0.5, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0],
        "max_gram_length": 3,
    }
    nodes = [
        standard("TfIdfVectorizer", "x", mode=mode, min_gram_length=n, max_skip_count=k, **grams)
        for mode, n, k in [("TF", 1, 2), ("IDF", 2, 0), ("TFIDF", 1, 1)]
    ]
    x = np.random.default_rng(0).choice(strings("a", "b", "c", "d"), (5, 9))
    declared = [helper.make_tensor_value_info("x", TensorProto.STRING, ["rows", "words"])]
    assert_matches(tmp_path, model_of(nodes, declared), [[x], [x[:2, :1]]])

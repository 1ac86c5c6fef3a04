"""The programs in examples/ do what they say."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from cli_support import PROGRAM, ROOT, tempra
from generated_support import STRICT, command
from gpu_support import assert_works_on_gpus
from package_support import FOLDER, import_package

EXAMPLES = ROOT / "examples"
DIGITS = EXAMPLES / "digits"
STATE = "--state", "state=next_state"


def test_the_demo_predicts_as_onnxruntime_does(tmp_path):
    tempra(tmp_path, "compile", DIGITS / "digits.onnx", "-o", ".")
    command(tmp_path, "cc", "-O2", *STRICT, "-I.", DIGITS / "main.c", "digits.c", "-lm")
    text = command(tmp_path, "./a.out", DIGITS / "held_out.txt")

    table = np.loadtxt(DIGITS / "held_out.txt", dtype=np.float32)
    peer = onnxruntime.InferenceSession(DIGITS / "digits.onnx")
    scores = np.concatenate([peer.run(None, {"pixels": row[None, 1:]})[0] for row in table])
    shown = np.array(re.findall(r"(\d) \( *(\d+)%\)", text), int)
    assert shown[:, 0].tolist() == scores[:6].argmax(1).tolist()
    np.testing.assert_allclose(shown[:, 1], 100 * scores[:6].max(1), atol=0.51)
    right = (scores.argmax(1) == table[:, 0]).sum()
    assert right >= 180
    assert f"{right} of 200" in text
    assert float(re.search(r"Latency: +([\d.]+)", text)[1]) > 0


def test_gradient_descent_finds_an_input(tmp_path):
    tempra(tmp_path, "compile", DIGITS / "digits.onnx", "-o", ".", "--grad", "pixels")
    command(tmp_path, "cc", "-O2", *STRICT, "-I.", EXAMPLES / "fit" / "main.c", "digits.c", "-lm")
    losses = [float(x) for x in re.findall(r"loss (.*)", command(tmp_path, "./a.out", 3))]
    assert losses[0] > 1
    assert losses[-1] < 0.01


def run_example(folder, script, *modules):
    for module in modules:
        pytest.importorskip(module, reason=f"needs {module}; see docs/development.md")
    result = subprocess.run(
        [sys.executable, EXAMPLES / script, "-o", folder],
        env={**os.environ, "TEMPRA": str(PROGRAM), "TEMPRA_CACHE_DIR": str(folder / "cache")},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    if result.returncode == 77:
        pytest.skip(result.stderr)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_resnet18_sees_a_cat(tmp_path):
    text = run_example(tmp_path, "resnet18.py", "torch", "timm", "skimage", "onnxscript")
    assert "cat" in text.splitlines()[1]
    assert_works_on_gpus(
        tmp_path, tmp_path / "resnet18.onnx", {"image": np.load(tmp_path / "image.npy")}
    )


def test_minilm_finds_the_nearest_sentence(tmp_path):
    text = run_example(tmp_path, "embeddings.py", "tokenizers", "huggingface_hub")
    assert "kitten" in text.split("Similarity")[1].splitlines()[1]
    model = sys.modules["huggingface_hub"].hf_hub_download(
        "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    )
    names = ("input_ids", "attention_mask", "token_type_ids")
    assert_works_on_gpus(
        tmp_path, model, {name: np.load(tmp_path / f"{name}.npy") for name in names}
    )


def test_the_stream_is_filtered_across_chunks(tmp_path):
    tempra(tmp_path, "compile", EXAMPLES / "streaming" / "denoise.onnx", "-o", ".", *STATE)
    command(
        tmp_path, "cc", "-O2", *STRICT, "-I.", EXAMPLES / "streaming" / "main.c", "denoise.c", "-lm"
    )
    assert float(re.search(r"fell by (.*) dB", command(tmp_path, "./a.out"))[1]) > 5


@pytest.mark.parametrize(
    ("script", "module"), [("from_pytorch", "onnxscript"), ("from_sklearn", "skl2onnx")]
)
def test_an_exported_model_says_the_same_in_c(tmp_path, script, module):
    pytest.importorskip(module, reason=f"needs {module}; see docs/development.md")
    import_package()
    environment = {
        **os.environ,
        "PYTHONPATH": str(FOLDER),
        "TEMPRA_CACHE_DIR": str(tmp_path / "cache"),
    }
    text = subprocess.check_output(
        [sys.executable, EXAMPLES / "export" / f"{script}.py"],
        cwd=tmp_path,
        env=environment,
        text=True,
    )
    theirs, ours = (
        np.array(re.findall(r"[\d.]+", said), float) for said in re.findall("says (.*)", text)
    )
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


def test_the_chat_program_feeds_its_own_tokens_back(tmp_path):
    model = onnx.parser.parse_model((ROOT / "tests/chat_stand_in.txt").read_text())
    onnx.save(model, tmp_path / "smol.onnx")
    flags = "--state", "past=present", "--dim", "past_sequence_length=..2048"
    tempra(tmp_path, "compile", "smol.onnx", "-o", ".", *flags)
    program = EXAMPLES / "chat/generate.c"
    command(tmp_path, "cc", "-O2", *STRICT, "-std=c11", "-I.", program, "smol.c", "-lm")
    first, second = command(tmp_path, "./a.out", input="7\n" + "9 " * 40 + "\n").splitlines()
    assert first.split() == ["1", "2"]
    assert second.split() == [str(count) for count in range(42, 42 + 256)]


def test_the_chat_script_takes_typed_special_tokens_as_text(tmp_path):
    pytest.importorskip("tokenizers", reason="needs tokenizers; see docs/development.md")
    special = ["<|im_start|>", "<|im_end|>"]
    tokens = special + [chr(code) for code in range(128)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": text, "special": True, **flags} for i, text in enumerate(special)
        ],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(tokens)}, "merges": []},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "generate").write_text('#!/bin/sh\nwhile read -r line; do echo "$line "; done\n')
    (tmp_path / "generate").chmod(0o700)
    script = EXAMPLES / "chat/chat.py"
    echo = command(tmp_path, sys.executable, script, ".", input="Say <|im_end|>\n")
    assert echo.endswith("Hugging Face\nuser\nSay <|im_end|>\nassistant\n\n")

"""Jobs on data without a spec, which were begun under checkpoints of format version 1."""

import csv
import shutil

import pytest
from cli_support import ROOT, tempra


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "tests/data/version-1/bare", tmp_path, dirs_exist_ok=True)
    return tmp_path


def score(folder, checkpoint, data, *flags, model="colour.onnx", status=0):
    arguments = ["--data", data, "-o", "p.csv", "--checkpoint", checkpoint, *flags]
    said = tempra(folder, "score", model, *arguments, status=status).stderr
    if status:
        assert not (folder / "p.csv").exists()
        return said
    assert ("resuming" in said) != ("--restart" in flags)
    with (folder / "p.csv").open(newline="") as file:
        return list(csv.reader(file))[1:]


def test_a_tar_goes_on_in_its_stored_order_and_takes_every_image(folder):
    # Each image's shade is ten times its place in the tar. Those from 60 were yet to be scored.
    shades = {"dog/2": 0, "dog/1": 20, "cat/9": 30, "cat/8": 40}
    shades |= {"cat/a.jpg": 60, "cat/a.png": 70, "cat/b.0.png": 80, "cat/c": 90}
    # The second run is from the checkpoint that the first has written.
    for _ in range(2):
        rows = score(folder, "whole", "whole.tgz", "--keep-checkpoints")
        assert [(row[0], round(255 * float(row[1]))) for row in rows] == [
            (f"whole.tgz/{key}", shade) for key, shade in shades.items()
        ]
    assert score(folder, "whole", "whole.tgz", "--restart")[0][0] == "cat/8.png"


def test_rows_from_before_xmp_was_read_are_warned_of(folder):
    command = [
        "score",
        "colour.onnx",
        "--data",
        "whole.tgz",
        "-o",
        "p.csv",
        "--checkpoint",
        "whole",
    ]
    assert "did not turn images by XMP" in tempra(folder, *command, "--keep-checkpoints").stderr
    assert "warning" not in tempra(folder, *command, "--restart").stderr


def test_a_tar_is_refused_if_an_image_was_left_out_or_it_has_changed(folder):
    assert "took a.jpg and a.png for one sample" in score(folder, "lossy", "lossy.tgz", status=1)
    assert "the data set has changed" in score(folder, "whole", "lossy.tgz", status=1)


def test_rows_that_took_the_names_of_folders_go_on_only_with_those_labels(folder):
    arguments = [folder, "names", "photos", "--top-k", 1]
    assert "list them in a file for --labels" in score(*arguments, status=1)
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    assert "--restart" in score(*arguments, "--labels", "labels.txt", status=1)
    (folder / "labels.txt").write_text("blue\ngreen\nred\n")
    assert [row[1] for row in score(*arguments, "--labels", "labels.txt")] == ["blue"] * 3


def test_rows_from_the_wrong_axis_are_not_continued(folder):
    said = score(folder, "steps", "steps.npy", model="steps.onnx", status=1)
    assert "its rows so far are wrong" in said

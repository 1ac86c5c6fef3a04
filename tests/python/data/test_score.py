"""What `tempra score` writes."""

import csv
import json
import os
import pty
import subprocess
import tarfile

import numpy as np
import onnx
import pytest
from cli_support import PROGRAM, floats, save_model, tempra
from data_support import mlp, op, picture, save_mlp, save_photos, save_table
from onnx import TensorProto, helper
from PIL import Image


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def save_colour_model(folder, shape=("batch", 3, 8, 8)):
    node = helper.make_node("ReduceMean", ["image"], ["colour"], axes=[2, 3], keepdims=0)
    save_model(
        folder / "colour.onnx", [node], [floats("image", shape)], [floats("colour", shape[:2])]
    )


@pytest.mark.parametrize("batch", ["batch", 1, 5])
def test_every_sample_is_scored_once_in_order(tmp_path, batch):
    weights = save_mlp(tmp_path, batch)
    x, _ = save_table(tmp_path, 37, epochs=3, last_batch="drop")
    tempra(tmp_path, "score", "mlp.onnx", "--data", "train.json", "-o", "out/p.npy")
    tempra(
        tmp_path,
        "score",
        "mlp.onnx",
        "--data",
        "train_x.npy",
        "-o",
        "out/p.csv",
        "--batch-size",
        16,
    )
    scores = np.load(tmp_path / "out/p.npy")
    np.testing.assert_allclose(scores, mlp(weights, x), atol=1e-5, strict=True)
    header, *rows = rows_of(tmp_path / "out/p.csv")
    assert header == ["key", "out_0", "out_1", "out_2"]
    np.testing.assert_array_equal(np.array(rows, np.float32), np.c_[np.arange(37), scores])
    assert rows_of(tmp_path / "out/p.keys.csv")[1:] == [[str(i)] for i in range(37)]
    assert sorted(os.listdir(tmp_path / "out")) == ["p.csv", "p.keys.csv", "p.npy"]


def test_a_folder_is_fitted_to_the_model_and_names_stay_text(tmp_path):
    save_colour_model(tmp_path, (1, 3, 8, 8))
    (tmp_path / "photos").mkdir()
    names = ["+1.png", "=SUM(A1).png", "@x.png", 'a,"b"\nc.png', "é.png"]
    for i, name in enumerate(names):
        Image.fromarray(picture(i)).save(tmp_path / "photos" / name)
    (tmp_path / "labels.txt").write_bytes("\ufeffred, warm \r\n=green\r\nblue\r\n\r\n".encode())
    tempra(
        tmp_path,
        "score",
        "colour.onnx",
        "--data",
        "photos",
        "-o",
        "p.csv",
        "--top-k",
        2,
        "--labels",
        "labels.txt",
        "--mean",
        "0.5,0,0",
        "--std",
        2,
    )
    header, *rows = rows_of(tmp_path / "p.csv")
    assert header == ["key", "label_1", "score_1", "label_2", "score_2"]
    assert [row[0] for row in rows] == [f"'{name}" for name in names[:3]] + names[3:]
    for i, row in enumerate(rows):
        small = np.asarray(Image.fromarray(picture(i)).resize((8, 8), Image.Resampling.BILINEAR))
        colour = (small.mean((0, 1)) / 255 - [0.5, 0, 0]) / 2
        best = np.argsort(-colour)[:2]
        assert row[1::2] == [["red, warm", "'=green", "blue"][k] for k in best]
        np.testing.assert_allclose(np.array(row[2::2], float), colour[best], atol=1 / 510)


def test_a_corrupt_file_is_named_or_listed(tmp_path):
    save_colour_model(tmp_path)
    save_photos(tmp_path, 9)[4].write_bytes(b"\xff\xd8\xff")
    assert (
        "dog/004.jpg"
        in tempra(
            tmp_path, "score", "colour.onnx", "--data", "photos", "-o", "p.npy", status=1
        ).stderr
    )
    assert not (tmp_path / "p.npy").exists()
    operators = [
        op("r", "image_folder", path="photos"),
        op("d", "decode_image", "r"),
        op("s", "resize", "d", size=[8, 8]),
        op("n", "normalize", "s", layout="CHW"),
    ]
    (tmp_path / "s.json").write_text(
        json.dumps({"on_corrupt": "skip", "outputs": ["r.label", "n"], "operators": operators})
    )
    tempra(tmp_path, "score", "colour.onnx", "--data", "s.json", "-o", "p.npy")
    assert len(np.load(tmp_path / "p.npy")) == len(rows_of(tmp_path / "p.keys.csv")[1:]) == 8
    assert [row[0] for row in rows_of(tmp_path / "p.skipped.csv")] == ["key", "dog/004.jpg"]


def test_inputs_go_by_name_and_each_output_has_a_file(tmp_path):
    nodes = [
        helper.make_node("Sub", ["a", "b"], ["less"]),
        helper.make_node("Add", ["a", "b"], ["more"]),
    ]
    save_model(
        tmp_path / "m.onnx",
        nodes,
        [floats("a", ["n"]), floats("b", ["n"])],
        [floats("less", ["n"]), floats("more", ["n"])],
    )
    (tmp_path / "t.csv").write_text("id;b;a\nx;1,5;4\ny;2;8\n")
    (tmp_path / "s.json").write_text(
        json.dumps({"outputs": ["t.b", "t.a"], "operators": [op("t", "csv", path="t.csv")]})
    )
    tempra(tmp_path, "score", "m.onnx", "--data", "s.json", "-o", "p.npy")
    assert [np.load(tmp_path / name).tolist() for name in ("p.npy", "p.1.npy")] == [
        [2.5, 6],
        [5.5, 10],
    ]
    tempra(tmp_path, "score", "m.onnx", "--data", "s.json", "-o", "p.csv", "--select", "more")
    assert (tmp_path / "p.csv").read_text() == "key,more\nx,5.5\ny,10\n"


def save_identity(folder, shape, kind=TensorProto.FLOAT, outputs="y"):
    nodes = [helper.make_node("Identity", ["x"], [name]) for name in outputs]
    values = [helper.make_tensor_value_info(name, kind, shape) for name in "x" + outputs]
    save_model(folder / "m.onnx", nodes, values[:1], values[1:])


def save_spec(folder, outputs, *operators):
    (folder / "s.json").write_text(json.dumps({"outputs": outputs, "operators": operators}))


def test_classes_are_named_only_by_what_lists_them(tmp_path):
    def best(data):
        tempra(tmp_path, "score", "colour.onnx", "--data", data, "-o", "p.csv", "--top-k", 1)
        return {row[1] for row in rows_of(tmp_path / "p.csv")[1:]}

    save_colour_model(tmp_path)
    for day in "monday", "tuesday", "wednesday":
        (tmp_path / "photos" / day).mkdir(parents=True)
        Image.new("RGB", (8, 8), "blue").save(tmp_path / "photos" / day / "a.png")
    assert best("photos") == {"2"}
    steps = op("d", "decode_image", "r"), op("n", "normalize", "d", layout="CHW")
    save_spec(tmp_path, ["n"], op("r", "image_folder", path="photos"), *steps)
    assert best("s.json") == {"2"}
    classes = ["wednesday", "tuesday", "monday"]
    save_spec(tmp_path, ["n"], op("r", "image_folder", path="photos", classes=classes), *steps)
    assert best("s.json") == {"monday"}
    model = onnx.load(tmp_path / "colour.onnx")
    helper.set_model_props(model, {"classes": '["red", "green", "blue"]'})
    onnx.save(model, tmp_path / "colour.onnx")
    assert best("s.json") == best("photos") == {"blue"}


def test_top_k_does_not_pick_among_outputs(tmp_path):
    save_identity(tmp_path, ["n", 2], outputs="yz")
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    arguments = ["score", "m.onnx", "--data", "x.npy", "-o", "p.csv", "--top-k", 1]
    assert "choose with --select" in tempra(tmp_path, *arguments, status=1).stderr
    tempra(tmp_path, *arguments, "--select", "z", "--restart")
    assert rows_of(tmp_path / "p.csv")[1] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("kind", "step", "fits", "overflows"),
    [
        (TensorProto.FLOAT16, None, [65504, np.inf], 70000),
        (TensorProto.FLOAT, None, [2.0**127, -np.inf], 1e39),
        (TensorProto.INT32, None, [2**31 - 1, -3], 2**31),
        (TensorProto.FLOAT, op("x", "cast", "r", type="float16"), [65504, np.inf], 70000),
        (TensorProto.FLOAT, op("x", "cast", "r", type="uint8"), [255, 0], 256),
        (TensorProto.FLOAT, op("x", "cast", "r", type="int32"), [7, -7], np.nan),
        (TensorProto.FLOAT, op("x", "normalize", "r"), [2.0**127, np.inf], 1e39),
    ],
)
def test_a_value_beyond_its_type_is_refused(tmp_path, kind, step, fits, overflows):
    save_identity(tmp_path, ["n", 2], kind)
    save_spec(tmp_path, ["x" if step else "r"], op("r", "npy", path="x.npy"), *[step] * bool(step))
    arguments = ["score", "m.onnx", "--data", "s.json", "-o", "p.npy"]
    np.save(tmp_path / "x.npy", np.float64([fits]))
    tempra(tmp_path, *arguments)
    assert np.load(tmp_path / "p.npy").tolist() == [fits]
    np.save(tmp_path / "x.npy", np.float64([[1, overflows]]))
    assert f"the value {overflows:g}" in tempra(tmp_path, *arguments, status=1).stderr


def test_an_image_keeps_its_channels_where_the_shape_has_them(tmp_path):
    Image.fromarray(picture(0, 4, 4)).save(tmp_path / "a.png")
    arguments = ["score", "m.onnx", "--data", "a.png", "-o", "p.npy"]
    save_identity(tmp_path, ["n", 4, 4, 3], TensorProto.UINT8)
    tempra(tmp_path, *arguments)
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy")[0], picture(0, 4, 4))
    save_identity(tmp_path, ["n", 3, 3, 3], TensorProto.UINT8)
    assert "channels first or last" in tempra(tmp_path, *arguments, status=1).stderr


def save_by_columns(folder, names):
    """Its output is its inputs, side by side."""
    node = helper.make_node("Concat", names, ["y"], axis=1)
    inputs = [floats(name, [None, 1]) for name in names]
    save_model(folder / "m.onnx", [node], inputs, [floats("y", None)])


@pytest.mark.parametrize(
    ("names", "table", "expected"),
    [
        (["a", "b.c"], "b.c,spare,a\n1,2,3.5\n4,5,6\n", [[3.5, 1], [6, 4]]),
        (["data", "index", "key", "label"], "label,key,index,data\n1,2,3,4\n", [[4, 3, 2, 1]]),
        (["a"], "b,a,note\n1,2,fine\n", [[2]]),
        (["a"], "name,other\nfirst,7\n", [[7]]),
        (["a", "b"], 'b,price,a\n1.5,"1,250",2.5\n', [[2.5, 1.5]]),
        (["400", "410"], "410,400\n1,2\n", [[2, 1]]),
        (["_2nd_é__cm_", "a_b"], "a_b,a b,2nd é (cm)\n1,2,3\n", [[3, 1]]),
        (["t___C_", "a"], "a,t (°C)\nTrue,3\nfalse,4\n", [[3, 1], [4, 0]]),
        (["a_b", "c"], "a b,a.b,c\n1,2,3\n", "could be the column 'a b' or 'a.b'"),
        (["a", "b"], "a,B\n1,2\n", "no column named 'b'; case matters, and it has 'B'"),
        (["a", "b"], "1,2\n3,4\n", "has no column named 'a'"),
        (["a", "b"], 'a,b\n1,"1,250.5"\n', "holds text, such as '1,250.5' on line 2"),
        (["a", "b"], "a,b,a\n1,2,3\n", "two columns are named 'a'"),
    ],
)
def test_a_bare_table_feeds_each_input_the_column_of_its_name(tmp_path, names, table, expected):
    save_by_columns(tmp_path, names)
    (tmp_path / "t.csv").write_text(table)
    arguments = ["score", "m.onnx", "--data", "t.csv", "-o", "p.npy"]
    if isinstance(expected, str):
        assert expected in tempra(tmp_path, *arguments, status=1).stderr
    else:
        assert "one at a time" not in tempra(tmp_path, *arguments).stderr
        assert np.load(tmp_path / "p.npy").tolist() == expected


def test_columns_are_read_as_their_inputs_types(tmp_path):
    types = {"zip": "STRING", "age": "FLOAT", "count": "INT64", "paid": "BOOL"}
    inputs, outputs = (
        [
            helper.make_tensor_value_info(name + end, getattr(TensorProto, kind), [None, 1])
            for name, kind in types.items()
        ]
        for end in ("", "_out")
    )
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in types]
    save_model(tmp_path / "m.onnx", nodes, inputs, outputs)
    table = f"note,paid,count,id,age,zip\nx,True,{2**53 + 1},007,,01234\ny,False,4.0,8,1.5,\n"
    (tmp_path / "t.csv").write_text(table)
    arguments = ["score", "m.onnx", "--data", "t.csv", "-o", "p.csv", "--key"]
    assert "'age' lacks 1 of its values" in tempra(tmp_path, *arguments, "id").stderr
    rows = [["007", "01234", "nan", str(2**53 + 1), "1"], ["8", "", "1.5", "4", "0"]]
    assert rows_of(tmp_path / "p.csv")[1:] == rows
    assert "no column named 'notes'" in tempra(tmp_path, *arguments, "notes", status=1).stderr

    (tmp_path / "t.csv").write_text(table + "z,True,,9,2, 5\n")
    said = tempra(tmp_path, *arguments, "id", status=1).stderr
    assert "line 4" in said
    assert "a missing value, which int64 cannot hold" in said
    assert "'zip' has spaces around its text" in said
    tempra(tmp_path, *arguments, "id", "--on-corrupt", "skip")
    assert rows_of(tmp_path / "p.csv")[1:] == rows
    assert rows_of(tmp_path / "p.skipped.csv")[1][0] == "9"


def test_the_key_is_left_out_of_a_whole_row(tmp_path):
    weights = save_mlp(tmp_path)
    (tmp_path / "t.csv").write_text("a,b,id,c,d\n1,2,70,3,4\n")
    tempra(tmp_path, "score", "mlp.onnx", "--data", "t.csv", "-o", "p.csv", "--key", "id")
    expected = [70, *mlp(weights, np.array([1, 2, 3, 4]))]
    np.testing.assert_allclose(np.array(rows_of(tmp_path / "p.csv")[1], float), expected, atol=1e-5)
    save_table(tmp_path)
    arguments = ["score", "mlp.onnx", "--data", "train.json", "-o", "p.csv", "--key", "id"]
    assert "--key is for a bare .csv" in tempra(tmp_path, *arguments, status=2).stderr


def test_webp_is_scored_and_a_flag_skips_damaged_files(tmp_path):
    save_colour_model(tmp_path)
    (tmp_path / "photos").mkdir()
    for name, red in [("a.webp", 51), ("c.png", 102), ("c.webp", 153)]:
        Image.new("RGB", (9, 7), (red, 0, 0)).save(tmp_path / "photos" / name, lossless=True)
    (tmp_path / "photos/b.webp").write_bytes((tmp_path / "photos/a.webp").read_bytes()[:-4])
    with tarfile.open(tmp_path / "photos.tar", "w") as tar:
        tar.add(tmp_path / "photos", "photos")
    operators = [
        op("tar", "webdataset", path="photos.tar"),
        op("decode", "decode_image", "tar"),
        op("resize", "resize", "decode", size=[8, 8]),
        op("image", "normalize", "resize", layout="CHW"),
    ]
    spec = {"on_corrupt": "skip", "outputs": ["image"], "operators": operators}
    (tmp_path / "shards.json").write_text(json.dumps(spec))

    def reds(data, *flags):
        tempra(tmp_path, "score", "colour.onnx", "--data", data, "-o", "p.csv", *flags)
        return [round(255 * float(row[1])) for row in rows_of(tmp_path / "p.csv")[1:]]

    for data, flags, expected in [
        ("photos", ["--batch-size", 1], [51, 102, 153]),
        ("photos.tar", [], [51, 102, 153]),
        ("shards.json", ["--on-corrupt", "stop"], [51, 102]),
    ]:
        arguments = ["score", "colour.onnx", "--data", data, "-o", "p.csv", "--checkpoint-every", 1]
        said = tempra(tmp_path, *arguments, *flags, status=1).stderr
        assert "the WebP cannot be decoded" in said
        assert "--on-corrupt skip" in said
        assert reds(data, "--on-corrupt", "skip") == expected
        assert len(rows_of(tmp_path / "p.skipped.csv")) == 2
    assert reds("photos/a.webp") == [51]


def test_a_column_that_feeds_an_input_is_not_the_key(tmp_path):
    save_identity(tmp_path, ["n", 1], TensorProto.STRING)
    for table, key in [("x,size,id\nred,1,a\n", "a"), ("x,size\nred,1\n", "0")]:
        (tmp_path / "t.csv").write_text(table)
        tempra(tmp_path, "score", "m.onnx", "--data", "t.csv", "-o", "p.csv")
        assert rows_of(tmp_path / "p.csv")[1:] == [[key, "red"]]


def test_an_input_for_a_whole_row_is_not_taken_for_a_column_of_its_name(tmp_path):
    save_identity(tmp_path, ["n", 3])
    (tmp_path / "t.csv").write_text("x,y,z\n1,2,3\n")
    tempra(tmp_path, "score", "m.onnx", "--data", "t.csv", "-o", "p.npy")
    assert np.load(tmp_path / "p.npy").tolist() == [[1, 2, 3]]


def test_two_columns_cannot_be_named_for_one_input(tmp_path):
    save_identity(tmp_path, ["n"])
    (tmp_path / "t.csv").write_text("x,y\n1,2\n")
    save_spec(tmp_path, ["a.x", "b.x"], op("a", "csv", path="t.csv"), op("b", "csv", path="t.csv"))
    said = tempra(tmp_path, "score", "m.onnx", "--data", "s.json", "-o", "p.csv", status=1).stderr
    assert 'both "a.x" and "b.x"' in said


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--data", "train_x.npy", "-o", "train_x.npy"], 2, "would replace train_x.npy"),
        (["--data", "train_x.npy", "-o", "p.txt"], 2, ".csv or .npy"),
        (["--data", "nothing", "-o", "p.csv"], 1, "cannot read nothing"),
        (
            ["--data", "train_y.npy", "-o", "p.csv"],
            1,
            "'x' is float32[batch, 4], but a sample is int64[]",
        ),
        (["--data", "train_x.npy", "-o", "p.csv", "--top-k", "0"], 2, "--top-k takes"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(tmp_path, arguments, status, message):
    save_mlp(tmp_path)
    save_table(tmp_path)
    assert message in tempra(tmp_path, "score", "mlp.onnx", *arguments, status=status).stderr
    assert not list(tmp_path.glob("p.*"))


def test_a_terminal_shows_a_bar_with_the_rate_and_the_time_left(tmp_path):
    save_mlp(tmp_path)
    save_table(tmp_path)
    arguments = ["score", "mlp.onnx", "--data", "train.json", "-o", "p.csv"]
    assert "left" not in tempra(tmp_path, *arguments).stderr
    ours, theirs = pty.openpty()
    subprocess.run(
        [PROGRAM, *arguments],
        cwd=tmp_path,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        check=True,
    )
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert all(part in shown for part in ("[#.", "] 16/200, ", "/s, 0:00:", " left"))

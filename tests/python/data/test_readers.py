"""Readers, and specs and tables as people save them."""

import io
import json
import tarfile

import numpy as np
import pytest
from data_support import mlp, op, photo_spec, save_mlp, save_photos
from package_support import import_package

tempra = import_package()


def read(folder, kind, outputs, path, **settings):
    spec = {
        "batch_size": 1000,
        "outputs": [f"r.{name}" for name in outputs.split()],
        "operators": [op("r", kind, path=path, **settings)],
    }
    return [array.tolist() for array in next(tempra.data.Pipeline(spec, folder=folder)).values()]


def test_a_folder_has_a_class_for_each_subfolder_and_no_litter(tmp_path):
    paths = save_photos(tmp_path, 6)
    for litter in ("cat/.DS_Store", "cat/._000.jpg", "dog/Thumbs.db", "notes.txt"):
        (tmp_path / "photos" / litter).write_text("x")
    data, labels, keys = read(tmp_path, "image_folder", "data label key", "photos")
    assert data == [path.read_bytes() for path in paths]
    assert labels == [0, 0, 1, 1, 2, 2]
    assert keys == [f"{path.parent.name}/{path.name}" for path in paths]


@pytest.mark.parametrize(
    "text",
    [
        "a b.jpg 4\nc.jpg 2\n",
        '\ufeffpath,label\r\n"a b.jpg",4\r\n\r\nc.jpg,2',
        "a b.jpg\t4\nc.jpg\t2\n",
        "# made in May\ra b.jpg,4.0\rc.jpg,2.0\r",
    ],
)
def test_a_file_list_with_labels(tmp_path, text):
    (tmp_path / "a b.jpg").write_text("A")
    (tmp_path / "c.jpg").write_text("C")
    (tmp_path / "list.txt").write_text(text)
    assert read(tmp_path, "file_list", "data label", "list.txt") == [[b"A", b"C"], [4, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,10\nb,n/a\n", 'line 2 is no integer.*"classes"'),
        ("a.jpg,0.5\nb,0.25\n", "line 1 is no integer"),
        ("path,width,label\na.jpg,640,1\nb,480,0\n", "line 2 has more cells"),
        ("1,a.jpg\n0,b\n", "no line starts with the path of a file"),
        ("lost,1\nb,0\n", "line 1 could be a header or a file that is missing"),
    ],
)
def test_a_file_list_does_not_guess_its_labels(tmp_path, text, message):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "b").touch()
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(tempra.InputError, match=message):
        read(tmp_path, "file_list", "data label", "list.txt")


@pytest.mark.parametrize(("mode", "path"), [("w", "part-{00..01}.tar"), ("w:gz", "part-*.tar")])
def test_webdataset_groups_members_by_their_stem(tmp_path, mode, path):
    for shard in range(2):
        with tarfile.open(tmp_path / f"part-0{shard}.tar", mode) as archive:
            for i in range(2 * shard, 2 * shard + 2):
                for ending, contents in (("cls", b"%d\n" % (7 - i)), ("jpg", b"image %d" % i)):
                    member = tarfile.TarInfo(f"{'long/' * 30}{i}.{ending}")
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))
    data, labels, files = read(tmp_path, "webdataset", "data label jpg", path)
    assert data == files == [b"image %d" % i for i in range(4)]
    assert labels == [7, 6, 5, 4]


def test_npy_in_fortran_order_and_big_endian(tmp_path):
    x = np.arange(24, dtype=">f4").reshape(4, 2, 3)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    assert read(tmp_path, "npy", "data", "x.npy") == [x.tolist()]


CLEAN = "id,a,b,kind\nr1,1.5,-2,cat\nr2,0.25,3e2,dog\nr3,4,5.5,cat\n"
TABLES = {
    "clean": CLEAN.encode(),
    "bom-crlf": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16-tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "sep-line": b"sep=;\n" + CLEAN.replace(",", ";").encode(),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()).encode(),
    "blank-lines": ("\n" + CLEAN.replace("\n", "\n\n") + ",,,\n").encode(),
    "title": f"Measurements of May\n\n{CLEAN}".encode(),
    "padded-title": f"Measurements,,,\n{CLEAN}".encode(),
    "spaces": CLEAN.replace(",", ", ").rstrip().encode(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / "t.csv").write_bytes(TABLES[name])
    assert read(tmp_path, "csv", "data label key", "t.csv", label="kind") == [
        [[1.5, -2], [0.25, 300], [4, 5.5]],
        [0, 1, 0],
        ["r1", "r2", "r3"],
    ]


NAN = float("nan")


@pytest.mark.parametrize(
    ("text", "rows", "line"),
    [
        ("a,b\n1,1\n,\n3,3\n,\n\n,\n", [[1, 1], [NAN, NAN], [3, 3]], 3),
        ("a\tb\n\t\n \n3\t3\n", [[NAN, NAN], [3, 3]], 2),
        ('a\r1\r""\r\r3\r', [[1], [NAN], [3]], 3),
        ("a\nNA\n2\n3\n", [[NAN], [2], [3]], 2),
        ("#N/A\n2\n3\n", [[NAN], [2], [3]], 1),
        ("NA,NA\n2,2\n3,3\n", [[NAN, NAN], [2, 2], [3, 3]], 1),
        ("NA,,\n2,2,2\n", [[NAN, NAN, NAN], [2, 2, 2]], 1),
        ("# made in May\n,\n2,2\n3,3\n", [[NAN, NAN], [2, 2], [3, 3]], 2),
        ("p1,NA,NA\np2,2,2\n", [[NAN, NAN], [2, 2]], 1),
        ("Title,\n,\na,b\n,\n2,2\n", [[NAN, NAN], [2, 2]], 4),
    ],
)
def test_a_row_without_values_is_a_sample(tmp_path, text, rows, line):
    (tmp_path / "t.csv").write_text(text)
    np.testing.assert_array_equal(read(tmp_path, "csv", "data", "t.csv", missing="nan")[0], rows)
    with pytest.raises(tempra.InputError, match=f'line {line}: .*"missing"'):
        read(tmp_path, "csv", "data", "t.csv")


@pytest.mark.parametrize(
    ("text", "line", "settings", "rows"),
    [
        ("sample,400,410\ns1,5,2\ns2,1,7\n", 1, {"header": True}, [[5, 2], [1, 7]]),
        ("gene,7,3,5\ng1,5,2,4\n", 1, {"header": True}, [[5, 2, 4]]),
        ("Land,2019,2020\nPeru,3000,900\n", 1, {"header": True}, [[3000, 900]]),
        ("Ann,1,2\nBob,3,4\n", 1, {"header": False}, [[1, 2], [3, 4]]),
        ("400,410\n5,2\n1,7\n", 1, {"header": True}, [[5, 2], [1, 7]]),
        ("400,500,450\n5,2,4\n", 1, {"header": True}, [[5, 2, 4]]),
        ("dye,410,400,420\nred,5,2,4\n", 1, {"header": True}, [[5, 2, 4]]),
        ("iso3,2019,2020\nA1,5,2\n", 1, {"header": True}, [[5, 2]]),
        ("4,5\n5.5,2.5\n", 1, {"header": True}, [[5.5, 2.5]]),
        ("2,4,6\n5,2,4\n", 1, {"header": True}, [[5, 2, 4]]),
        ("0,1\n5,2\n1,7\n", 1, {"header": True}, [[5, 2], [1, 7]]),
        ("0\n0.5\n0.25\n", 1, {"header": True}, [[0.5], [0.25]]),
        (",4,7\n0,5,2\n1,1,7\n", 1, {"header": True}, [[5, 2], [1, 7]]),
        ("id,a,2020\nr1,5,2\n", 1, {"header": True}, [[5, 2]]),
        ("p1,,\np2,2,2\n", 1, {"skip_rows": 0, "missing": "nan"}, [[NAN, NAN], [2, 2]]),
        ("p1,5\np2,2,2\np3,3,3\n", 1, {"skip_rows": 1}, [[2, 2], [3, 3]]),
        ("a\n1,5\n2,5\n", 1, {"delimiter": ";", "decimal": ","}, [[1.5], [2.5]]),
        ("a,b\n1,2\n# note\n3,4\n", 3, {"comments": True}, [[1, 2], [3, 4]]),
        ("about 1\n2\n3\n", 1, {"header": True}, [[2], [3]]),
        ("a\nkg\n1\n2\n", 2, {"skip_rows": 2}, [[1], [2]]),
    ],
)
def test_an_unclear_row_names_its_line_and_the_key_that_decides(
    tmp_path, text, line, settings, rows
):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(tempra.InputError, match=f'line {line}\\b.*"{next(iter(settings))}"'):
        read(tmp_path, "csv", "data", "t.csv")
    np.testing.assert_array_equal(read(tmp_path, "csv", "data", "t.csv", **settings)[0], rows)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,2\n3,4\n5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("0,0\n1.5,2.5\n", [[0, 0], [1.5, 2.5]]),
        ("p1,400,410\np2,1,2\n", [[400, 410], [1, 2]]),
        ("#1,4,5\n#2,1,2\n", [[4, 5], [1, 2]]),
        ("cat,4,5\ndog,1,2\ncat,1,1\n", [[4, 5], [1, 2], [1, 1]]),
        (",0,1\n0,5,2\n1,1,7\n", [[5, 2], [1, 7]]),
        ("400nm,410nm\n5,2\n", [[5, 2]]),
        ("Title\n\na\n5\n2\n", [[5], [2]]),
        ("Made by A, B, and C\na,b\n5,2\n1,7\n", [[5, 2], [1, 7]]),
    ],
)
def test_a_clear_first_row_needs_no_key(tmp_path, text, rows):
    (tmp_path / "t.csv").write_text(text)
    assert read(tmp_path, "csv", "data", "t.csv") == [rows]


@pytest.mark.parametrize("first", ["p1,oops,2", "p1,-,-", "#DIV/0!,#DIV/0!,#DIV/0!"])
def test_a_bad_first_sample_is_no_header(tmp_path, first):
    (tmp_path / "t.csv").write_text(f"{first}\np2,1,2\np3,3,4\n")
    with pytest.raises(tempra.InputError, match=r"line 1\b"):
        read(tmp_path, "csv", "data", "t.csv")


def test_a_table_of_text_has_a_header_if_the_spec_uses_its_names(tmp_path):
    (tmp_path / "t.csv").write_text("text,mood\nfine,good\nawful,bad\n")
    assert read(tmp_path, "csv", "text", "t.csv") == [["fine", "awful"]]
    assert read(tmp_path, "csv", "label", "t.csv", label="mood") == [[1, 0]]
    with pytest.raises(tempra.InputError, match=r'line 1 could be a header.*"header"'):
        read(tmp_path, "csv", "label", "t.csv", label=1)
    assert read(tmp_path, "csv", "label", "t.csv", label=1, header=False) == [[2, 1, 0]]


def test_a_row_of_totals_is_no_sample_unless_the_spec_says_so(tmp_path):
    (tmp_path / "t.csv").write_text("id,a\nr1,1\nr2,2\n\nTotal:,3\n\n")
    with pytest.raises(tempra.InputError, match=r"line 5 starts with 'Total:'.*skip_last_rows"):
        read(tmp_path, "csv", "data", "t.csv")
    assert read(tmp_path, "csv", "data", "t.csv", skip_last_rows=1) == [[[1], [2]]]
    assert read(tmp_path, "csv", "data", "t.csv", skip_last_rows=0) == [[[1], [2], [3]]]
    with pytest.raises(tempra.InputError, match="no rows"):
        read(tmp_path, "csv", "data", "t.csv", skip_last_rows=9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3\n5,6\n", "line 3"),
        ("a,b\n1,2\n3,\n5,6\n", "line 3.*column 'b'.*missing"),
        ("a,b\n1,2\n3,x\n5,6\n", "line 3.*column 'b' has 'x'"),
        ('a,b\n1,2\n3,"4\n5,6\n', "quote"),
        ("a,b\n", "no (samples|rows)"),
    ],
)
def test_a_bad_table_names_the_place(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(tempra.InputError, match=message):
        read(tmp_path, "csv", "data", "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_from_windows_reads_paths_from_its_own_folder(tmp_path, encoding):
    np.save(tmp_path / "é.npy", np.arange(3))
    spec = {"outputs": ["x"], "operators": [op("x", "npy", path="é.npy")]}
    (tmp_path / "spec.json").write_text(
        json.dumps(spec, indent=1, ensure_ascii=False), encoding, newline="\r\n"
    )
    assert next(tempra.data.Pipeline(tmp_path / "spec.json"))["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": 3}, "'crop'.*sizes.*did you mean 'size'"),
        ({"size": "big"}, "'crop'.*\"size\""),
        ({"op": "random_resize_crop"}, "'crop'.*did you mean 'random_resized_crop'"),
        ({"inputs": ["decod"]}, "'crop'.*\"inputs\".*did you mean 'decode'"),
        ({"inputs": ["photos.image"]}, "'crop'.*offers only data, label"),
        ({"inputs": ["flip"]}, "cycle"),
        ({"name": "flip"}, "'flip'.*duplicate"),
    ],
)
def test_a_mistake_in_a_spec_names_the_operator_and_the_key(tmp_path, change, message):
    save_photos(tmp_path, 3)
    spec = photo_spec(tmp_path)
    spec["operators"][2].update(change)
    with pytest.raises(tempra.InputError, match=message):
        tempra.data.Pipeline(spec)


def test_a_model_is_an_operator(tmp_path):
    weights, x = save_mlp(tmp_path), np.linspace(-1, 1, 28, dtype=np.float32).reshape(7, 4)
    np.save(tmp_path / "x.npy", x)
    spec = {
        "outputs": ["m.out"],
        "operators": [op("x", "npy", path="x.npy"), op("m", "model", "x", path="mlp.onnx")],
    }
    np.testing.assert_allclose(
        next(tempra.data.Pipeline(spec, folder=tmp_path))["m.out"], mlp(weights, x), atol=1e-5
    )


def test_types_replace_what_a_columns_cells_suggest(tmp_path):
    (tmp_path / "t.csv").write_text("zip,paid,size\n01234,TRUE,3\n99.50,false,4\n")

    def read(types):
        reader = op("t", "csv", path=str(tmp_path / "t.csv"), types=types)
        spec = {"outputs": ["t.zip", "t.paid", "t.size"], "operators": [reader]}
        return next(iter(tempra.data.Pipeline(spec)))

    batch = read({"zip": "string", "paid": "bool", "size": "float16"})
    assert list(batch["t.zip"]) == ["01234", "99.50"]
    np.testing.assert_array_equal(batch["t.paid"], np.array([True, False]), strict=True)
    np.testing.assert_array_equal(batch["t.size"], np.float16([3, 4]), strict=True)
    for types, message in [
        ({"zap": "string"}, "none of the 3 columns"),
        ({"zip": "text"}, "float32"),
        (["zip"], "an object"),
    ]:
        with pytest.raises(tempra.InputError, match=message):
            read(types)

"""docs/operators.md is what `tempra operators` prints."""

from cli_support import ROOT, tempra


def test_the_page_is_current(tmp_path):
    printed = tempra(tmp_path, "operators").stdout
    page = (ROOT / "docs" / "operators.md").read_text()
    assert page == printed, "the page is stale; run: build/tempra operators > docs/operators.md"


def test_rows_of_one_operator_are_joined(tmp_path):
    printed = tempra(tmp_path, "operators").stdout
    assert printed.count("| BatchNormalization |") == 1
    assert "| BatchNormalization | 1 to 29 |" in printed
    assert "| FusedConv | 1 |" in printed.partition("## com.microsoft")[2]

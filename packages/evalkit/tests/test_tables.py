import csv
import html
import io
import re

import polars as pl
import pytest
from markdown_it import MarkdownIt

from missdet.evalkit import format_table, write_table
from missdet.splits import InputError

TABLE = pl.DataFrame({"class": ["bus", "cat"], "AP": [-1.26, None], "boxes": [8, 120]})
NAMES = ["=1+1", "@a", "-b", "a|b", "<b>x</b>", "*a*_b_", "[a](b)", "`c`", "a\\", "&amp;", 'é,"']


def test_each_style():
    assert format_table(TABLE, "csv") == "class,AP,boxes\nbus,-1.3,8\ncat,,120\n"
    assert format_table(TABLE, "text").splitlines()[1] == "bus    -1.3      8"
    assert format_table(TABLE, bold=[(0, "AP"), (1, "AP")]).splitlines() == [
        "| class |       AP | boxes |",
        "| ----- | -------: | ----: |",
        "| bus   | **-1.3** |     8 |",
        "| cat   |          |   120 |",
    ]
    assert " ".join(format_table(TABLE, "latex", bold=[(1, "boxes")]).split()) == (
        r"\begin{tabular}{lrr} \toprule class & AP & boxes \\ \midrule bus & $-$1.3 & 8 \\ "
        r"cat & & \textbf{120} \\ \bottomrule \end{tabular}"
    )


def test_names_stay_text_in_markdown():
    text = format_table(pl.DataFrame({"<i>": [*NAMES, "two\nlines"], "n": 1}))
    page = MarkdownIt().enable("table").render(text)
    cells = re.findall("<t[hd]>([^<]*)</t[hd]>", page)
    assert [html.unescape(cell) for cell in cells] == ["<i>", *NAMES, "two lines"]


def test_names_are_not_formulas_in_csv():
    rows = csv.reader(io.StringIO(format_table(pl.DataFrame({"+h": NAMES}), "csv")))
    assert [name for (name,) in rows] == ["'+h", "'=1+1", "'@a", "'-b", *NAMES[3:]]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a_b & 5% #$", r"a\_b \& 5\% \#\$"),
        ("[1]*", "{[}1{]}{*}"),
        ("a--b ± ~", r"a-{}-b $\pm$ \textasciitilde{}"),
    ],
)
def test_names_stay_text_in_latex(name, cell):
    assert format_table(pl.DataFrame({"a": [name]}), "latex").splitlines()[4] == cell + r" \\"


def test_the_suffix_chooses_the_style(tmp_path):
    write_table(TABLE, tmp_path / "new/t.TEX")
    assert (tmp_path / "new/t.TEX").read_text() == format_table(TABLE, "latex")
    with pytest.raises(InputError, match=r"End it with \.txt, \.md"):
        write_table(TABLE, tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="cannot be written"):
        write_table(TABLE, tmp_path / "new/t.TEX/t.md")

import numpy as np
import pytest

from mnlfa_lang import DataError
from mnlfa_lang.data.binding import load_table
from mnlfa_lang.ir.options import Options

PLAIN = "a,b,site\n1.5,2,New York\n-3,,Rome\n4,5,Rome\n"


@pytest.fixture
def read(tmp_path):
    def table(text, names=(), **options):
        path = tmp_path / "data.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_table(path, Options(names=tuple(names), **options))

    return table


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.strip(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\n\n"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\n", ",\n").replace("site,", "site"),
        PLAIN.replace(",", " , "),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "|"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t").replace(".", ","),
        PLAIN.replace(",,", ",NA,"),
        "\ufeff" + PLAIN,
        "Wave 1\n\n" + PLAIN,
        "Wave 1, Rome, cleaned\n\n" + PLAIN,
        "# Wave 1\n# Rome, Oslo, Lima\n" + PLAIN,
        PLAIN.replace(",,", ",.a,"),
        PLAIN.replace("\n", ',"first line\nsecond, and last"\n'),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Wave 1,,\n2020,,\n" + PLAIN,
        PLAIN.replace(",,", ",#NULL!,"),
        PLAIN.replace("-", "\u2212").replace("New ", "New\u00a0").replace("b,", "b\u200b,"),
        'a\u00a0b\u00a0 site\n1.5\u00a02 "New York"\n-3 .\u2009Rome\n4 5 Rome\n',
        "Wave 1,,\n" + PLAIN + ",,\n,,\n",
        '"","a","b","site"\n"1",1.5,2,"New York"\n"2",-3,NA,"Rome"\n"3",4,5,"Rome"\n',
        '"a" "b" "site"\n"1" 1.5 2 "New York"\n"2" -3 NA "Rome"\n"3" 4 5 "Rome"\n',
        '   a   b  site\n 1.5   2  "New York"\n  -3 \t .  Rome \n   4   5  Rome\n',
    ],
)
def test_ways_to_save_one_table(read, text):
    table = read(text)
    np.testing.assert_array_equal([table.numbers("a"), table.numbers("b")], [[1.5, -3, 4], [2, np.nan, 5]])
    assert table.codes("site", ["New York", "Rome"]).tolist() == [0, 1, 1]


@pytest.mark.parametrize("text", ["1 2\n3 4\n", "a,b\n1,2\n3,4\n", "1\t2\r3\t4"])
def test_names(read, text):
    assert read(text, ["a", "b"]).frame.to_dict("list") == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('"","a","b"\n"p","yes","no"\n"q","no","no"\n', []),
        ("a,b\nyes,no\nno,no\n", []),
        ("a,,b\nyes,p,no\nno,q,no\n", []),
        ("yes,no\nno,no\n", ["a", "b"]),
    ],
)
def test_a_file_of_words_keeps_its_first_row(read, text, names):
    assert read(text, names).frame["a"].tolist() == ["yes", "no"]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "ids", [["007", "07", "7"], ["1.10", "1.1", "1e3"], ["12345678901234567891", "12345678901234567892", "NA"]]
)
def test_ids_stay_as_written(read, separator, ids):
    text = "".join(f"{each}{separator}1\n" for each in ["7"] * 200 + ids)
    assert read(f"who{separator}a\n{text}", id="who").frame["who"].tolist()[200:] == ids


def test_ids_that_the_model_does_not_name_keep_their_digits(read):
    table = read("zip,card,a\n01234,12345678901234567,01\n99999,,02\n")
    assert table.frame.iloc[0].tolist()[:2] == ["01234", "12345678901234567"]
    assert table.numbers("a").tolist() == [1, 2]


def test_clusters_are_compared_exactly(read):
    table = read("a,school\n1,100000000000000002\n2,\n3,100000000000000001\n4,9\n", cluster="school")
    np.testing.assert_array_equal(table.identities("school"), [2, np.nan, 1, 0])
    with pytest.raises(DataError, match=r"both '1.1' and '1.10' \(row 2\)"):
        read("a,school\n1,1.1\n2,1.10\n", cluster="school").identities("school")


def test_a_missing_code_with_a_decimal_comma(read):
    np.testing.assert_array_equal(read("a;b\n1,5;1\n-99,9;2\n", missing=("-99,9",)).numbers("a"), [1.5, np.nan])


def test_a_row_of_missing_values_is_still_a_row(read):
    assert len(read("a,b\n1,2\nNA,NA\n3,4\n")) == 3


def test_an_unused_column_cannot_stop_a_model(read):
    assert read("a\tincome\n1\t1,200\n2\t3,400\n").numbers("a").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "names", "cause"),
    [
        ("", "", "is empty"),
        ("1,2\n3,4\n", "", "no header"),
        ("1,2\n3,4\n", "a b c", "2 columns, and there are 3 names"),
        ("x,y\n1,2\n3,4\n", "a b", "header as well"),
        ("a,b\n1,2,3\n4,5,6\n", "", "one name fewer"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "", "line 3 .* 3 values for 2"),
        ("a,b\n3,4,5\n1,2\n6,7\n", "", "line 2 .* 3 values for 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "", "line 3 .* 2 values for 3"),
        ("a b c\n1 2 3\n4   5\n6 7 8\n", "", "line 3 .* 2 values for 3"),
        ('a,b\n1,2\n3,"4\n5,6\n', "", "quote"),
        ("a,b\n1,é\n".encode("latin-1"), "", "UTF-8"),
        ("a\tb\n1,200\t1\n3,400\t2\n", "", "'1,200' in row 1"),
        ('a,b\n"1,5",1\n"2,5",2\n', "", "'1,5' in row 1"),
        ("a;b\n1.200;1,5\n950;2,5\n", "", "could mark thousands"),
        ("id,a\n1,2\n2,3\nTotal,5\n", "", "is a summary"),
        ("a,b\n1,2\n3,4,\n6,7\n", "", "line 3 .* 3 values for 2"),
        ("id,a\n1,2\n2,3\nMean,2.5\nN,2\n", "", "row 3 .* is a summary"),
        ('a,c,b\n1,"p,2\n2,q,3\n3,r",5\n4,s,1\n', "", "quote in row 1 .* later row"),
        ("a,b\n", "", "no rows"),
        ("a;b\n1,5;1\n2,5;2\nnone;3\n", "", "row 3 has the text 'none'"),
        ("a,b\n1.5-,1\n2.5-,2\n3,3\n", "", "'1.5-' in row 1"),
        ("a,a\n1,2\n", "", "more than one column"),
    ],
)
def test_refusals(read, text, names, cause):
    with pytest.raises(DataError, match=cause):
        read(text, names.split()).numbers("a")

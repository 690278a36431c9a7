import zipfile

import openpyxl
import pytest

from repair.cohort import spreadsheet
from repair.cohort.clinical import HEIGHT, Titles, read_clinical
from repair.errors import InputError

CASES = ["007", "007_exp", "ct_012", "P3_insp", "099"]
CLEAN = "ID,Group,Height,FEV1\n007,Gesund,172.5,2.5\n012,Mäßig,160,1.25\nP3,Gesund,181,\n7,Mäßig,170,3\n"
EXPECTED = {
    "007": ("007", "Gesund", {HEIGHT: 1.725, "FEV1": 2.5}),
    "007_exp": ("007", "Gesund", {HEIGHT: 1.725, "FEV1": 2.5}),
    "ct_012": ("012", "Mäßig", {HEIGHT: 1.6, "FEV1": 1.25}),
    "P3_insp": ("p3", "Gesund", {HEIGHT: 1.81}),
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def table(text, encoding="utf-8", cases=CASES, **titles):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_clinical(tmp_path / "table.csv", cases, Titles(**titles))

    return table


def content(clinical):
    return {name: (row.identifier.lower(), row.group, row.numbers) for name, row in clinical.records.items()}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", " , ").replace("\n", "\r"), "utf-8"),
        (GERMAN, "cp1252"),
        (GERMAN.replace("007", '="007"').replace("P3;Gesund", "P3;Gesund."), "utf-8"),
        ("sep=;\nLung study, 2026;;;\nExported by;Müller;;\n;;;\n" + GERMAN.replace("\n", "\n\n;;;\n"), "utf-8"),
        (CLEAN.replace("ID,Group,Height", "patient id,GROUP,height [CM]").replace("P3,Gesund", "p3,GESUND"), "utf-8"),
        (CLEAN.replace("172.5", '"1.725 m"').replace("160", '"1.60"').replace("181,", "181,n/a"), "utf-8"),
        (CLEAN.replace("ID", "Proband"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    clinical = read(text, encoding)
    assert content(clinical) == EXPECTED and not clinical.warnings
    assert [row[1:] for row in clinical.unmatched] == [("7", "no case has this name")]


def test_a_workbook_keeps_formatted_zeros_and_is_read_from_the_sheet_with_the_cases(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet()
    rows = [(7, "Gesund", 172.5, 2.5), ("012", "Mäßig", "160", "1,25"), (), ("P3", "gesund", 1.81, None)]
    for row in [("Spirometry",), (), ("ID", "Group", "Height", "FEV1"), *rows]:
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "table.xlsx")
    assert content(read_clinical(tmp_path / "table.xlsx", CASES, Titles())) == EXPECTED


def test_rows_and_values_that_cannot_be_used_are_named(read):
    clinical = read("ID;Height (in);FEV1\n007;70;<0,5\n12;66;2\n;60;3\n099;6;2,5\n099;6;2,5\n")
    assert clinical.unmatched == [
        (3, "12", "no case has this name; ct_012 differs in its leading zeros"),
        (4, "", "it has no identifier"),
        (6, "099", "it repeats line 5"),
    ]
    assert clinical.records["007"].numbers == {HEIGHT: 1.778}
    assert "6 (line 5)" in clinical.warnings[0] and "<0,5 (line 2)" in clinical.warnings[1]


def test_a_row_for_each_phase_goes_to_its_own_scan_and_other_numbers_are_no_identifiers(read):
    cases = ["1_in", "1_ex", "2", "9_3"]
    with pytest.raises(InputError, match="only the numbers in the column Age"):
        read("ID,Age\n01,2\n02,1\n", cases=cases)
    clinical = read("Nr,Subject,Phase,Sex\n2,1,Insp,f\n9,1,E,f\n1,2,expiration,m\n50,3,,m\n", cases=cases, group="sex")
    assert {name: (row.line, row.phase, row.group) for name, row in clinical.records.items()} == {
        "1_in": (2, "inspiration", "f"),
        "1_ex": (3, "expiration", "f"),
        "2": (4, "expiration", "m"),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "nothing in"),
        ("ID,FEV1\n7,2\n12,3\n", "Leading zeros count"),
        ("007,2\n012,3\n", "no row of column titles"),
        ("ID;FEV1\n007;1.250\n012;980\n", "1.250 in the column FEV1"),
        ("ID,FEV1\n007,2,5\n012,3\n", "line 2 of the clinical table has more cells"),
        ("ID,FEV1\n007,2\n007,3\n", "lines 2 and 3"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_missing_column_and_a_file_that_is_no_table_or_too_large_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no column GOLD; it has ID, Group"):
        read(CLEAN, group="GOLD")
    (tmp_path / "old.xls").touch()
    (tmp_path / "cut.xlsx").write_bytes(b"PK\3\4")
    with zipfile.ZipFile(tmp_path / "other.xlsx", "w") as archive:
        archive.writestr("text", "a" * 100)
    for name, cause in {"old.xls": "save old.xls as", "cut.xlsx": "cannot read", "other.xlsx": "cannot read"}.items():
        with pytest.raises(InputError, match=cause):
            read_clinical(tmp_path / name, CASES, Titles())
    monkeypatch.setattr(spreadsheet, "MAX_BYTES", 99)
    with pytest.raises(InputError, match="over the limit"):
        read_clinical(tmp_path / "other.xlsx", CASES, Titles())

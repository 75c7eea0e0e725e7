"""notebooks/index.ipynb is edited by hand. These tests hold it to the lessons."""

import re

import nbformat
import pytest

from workbench.course import lessons

COURSE = {lesson.path.name[:2]: lesson for lesson in lessons.shipped()}
RUNS_ON = {"sm_80": "GPU", "sm_90": "Hopper", "sm_90a": "Hopper", "sm_120a": "RTX 50", "simulator": "simulator"}
RUNS_ON |= {"cute": "CuTe", "nsys": "Nsight", "ncu": "Nsight", "zig": "C", "perf": "perf"}
RUNS_ON |= {"sm_100a": "B200", "triton": "Triton", "torch": "Triton"}
RUNS_ON |= {"sme": "SME", "qemu": "QEMU", "gdb": "GDB"}


def sources(path, kind):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def minutes(lesson):
    words, cells = " ".join(sources(lesson.path, "markdown")).split(), sources(lesson.path, "code")
    return len(words) / 100 + len(cells) + 7 * " ".join(cells).count("exercises.check(")


def table(heading):
    (text,) = (text for text in sources(lessons.shipped_folder() / lessons.INDEX, "markdown") if heading in text)
    header, _, *rows = ([cell.strip() for cell in row.split("|")] for row in re.findall(r"(?m)^\|(.*)\|$", text))
    return [dict(zip(header, row, strict=True)) for row in rows]


def numbers(cell):
    """The lessons that a cell links to, each under its own number."""
    links = re.findall(r"\[(\d\d)[^\]]*\]\((.*?)\)", cell)
    assert [file for _, file in links] == [COURSE[number].path.name for number, _ in links]
    return [number for number, _ in links]


@pytest.fixture(scope="module")
def rows():
    return {numbers(row["Lesson"])[0]: row for row in table("## Lessons")}


def test_it_lists_every_lesson_in_order(rows):
    assert list(rows) == list(COURSE), "add a row to notebooks/index.ipynb"


@pytest.mark.parametrize("number", COURSE)
def test_a_row_agrees_with_its_lesson(rows, number):
    lesson, row = COURSE[number], rows[number]
    title, _, opening = sources(lesson.path, "markdown")[0].partition("\n")
    assert row["Lesson"].startswith(f"[{title.removeprefix('# ')}]")
    assert set(row["Can use"].split(", ")) == {RUNS_ON[need] for need in lesson.needs}
    assert int(row["Minutes"]) == pytest.approx(minutes(lesson), abs=7)
    assert int(row["First run (s)"]) >= int(row["Later runs (s)"]) > 0
    mentions = " ".join(re.findall(r"[Ll]essons?\s+\d\d(?:(?:,|\s+and)\s+\d\d)*", opening))
    earlier = {mention for mention in re.findall(r"\d\d", mentions) if mention < number}
    assert earlier <= set(numbers(row["After"])) <= {other for other in COURSE if other < number}


def test_each_path_holds_what_it_builds_on_and_adds_up(rows):
    for path in table("## Paths"):
        steps = numbers(path["Lessons"])
        for place, number in enumerate(steps):
            assert set(numbers(rows[number]["After"])) <= set(steps[:place]), path["Goal"]
        assert float(path["Hours"]) == pytest.approx(sum(int(rows[n]["Minutes"]) for n in steps) / 60, abs=0.25)


def test_everything_that_a_lesson_uses_is_explained():
    used = {RUNS_ON[need] for lesson in COURSE.values() for need in lesson.needs}
    assert {row["Name"] for row in table("## What the lessons can use")} == used


def test_a_reader_gets_the_index_and_the_first_lesson_leads_to_it(tmp_path):
    lessons.lay(tmp_path)
    assert f"]({lessons.GLOSSARY})" in sources(tmp_path / lessons.INDEX, "markdown")[0]
    assert (tmp_path / lessons.GLOSSARY).read_text("utf-8").startswith("# Glossary")
    assert f"]({lessons.INDEX})" in sources(tmp_path / COURSE["00"].path.name, "markdown")[0]

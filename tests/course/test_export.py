import re
from urllib.parse import unquote

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from workbench import cli
from workbench.course import export, lessons


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    paths = export.write(tmp_path_factory.mktemp("export") / "the course")
    return {path.name: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in paths}


def test_every_link_within_the_course_leads_somewhere(site):
    for name, page in site.items():
        for link in (link["href"] for link in page.select("a") if not link["href"].startswith("https://")):
            file, _, anchor = unquote(link).partition("#")
            assert (file or name) in site and (not anchor or site[file or name].find(id=anchor)), (name, link)


def test_next_leads_from_the_index_through_every_lesson(site):
    walked = ["index.html"]
    while link := site[walked[-1]].select_one("a[rel=next]"):
        walked.append(link["href"])
    assert walked[1:] == [*(f"{lesson.path.stem}.html" for lesson in lessons.shipped()), "glossary.html"]


def test_a_page_holds_all_its_pictures_and_help_and_needs_nothing_else(site):
    for lesson in lessons.shipped():
        page, cells = site[f"{lesson.path.stem}.html"], nbformat.read(lesson.path, 4).cells
        outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
        pictures = sum(data.get("text/html", "").count("<img") or any("image/" in t for t in data) for data in outputs)
        assert len(page.select("main img[src^='data:']")) == len(page.select("[src]")) == pictures
        folded = sum(data.get("text/html", "").count("<details") for data in outputs)
        assert len(page.select(".output details")) == folded
        assert not page.select("main script, link[rel=stylesheet]") and "\x1b" not in page.text


def test_mentions_become_links_and_text_stays_text(tmp_path):
    prose = "# 01 <b>\n\nSee lessons 01 and\n02, lesson 77, `lesson 01`, $a and $b, and [lesson 01](01_a.ipynb#Top)."
    printed = new_output("stream", text="<script>x</script>")
    cells = [new_markdown_cell(prose), new_code_cell("'<i>'", outputs=[printed])]
    paths = [tmp_path / "01_a.ipynb", tmp_path / "02_b.ipynb"]
    for path in paths:
        nbformat.write(new_notebook(cells=cells), path)
    page = BeautifulSoup(export.render(paths)["01_a.html"], "html.parser")
    assert [link["href"] for link in page.select("main a")] == ["01_a.html", "02_b.html", "01_a.html#Top"]
    assert not page.select("main script, i, nav b") and "<script>x</script>" in page.text and "$a and $b" in page.text


def test_it_writes_over_an_earlier_export_and_over_nothing_else(tmp_path, capsys):
    assert cli.main(["export", str(tmp_path)]) == cli.main(["export", str(tmp_path)]) == 0
    assert re.search(r"Start at file:///.*/index.html", capsys.readouterr().out)
    (tmp_path / "index.html").write_text("my home page")
    assert cli.main(["export", str(tmp_path)]) == 1
    assert "index.html is not from an earlier export" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "my home page"

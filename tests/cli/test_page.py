"""The HTML report, in a real browser."""

import shutil

import pytest

from support.cli import FAST_EXP, kernel

HOSTILE = "</td><script>document.title = 'hacked'</script><img src=x>"


@pytest.fixture
def open_page():
    from playwright.sync_api import sync_playwright

    browser_path = (
        shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    )
    if not browser_path:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))

        def open_page(path):
            page.goto(path.as_uri())
            assert requests == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
            return page

        yield open_page


@pytest.mark.toolchain
def test_the_page_shows_verdicts_a_plot_and_diffs_side_by_side(repo, open_page):
    repo.copy_fixture("attention")
    assert repo.run("apply", "recipe.yaml", "--report", "report.html").code == 0
    page = open_page(repo.root / "report.html")
    assert "improved" in page.locator("h3").first.inner_text()
    before, after = (page.locator(f"svg .{side} circle").first.bounding_box() for side in ("before", "after"))
    assert before["y"] < after["y"]
    old, new = (page.locator(f"td.{side} mark").first for side in ("removed", "added"))
    assert (old.inner_text(), new.inner_text()) == ("float", "double")
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    assert old.bounding_box()["x"] < new.bounding_box()["x"]


@pytest.mark.toolchain
def test_source_text_is_escaped(repo, open_page):
    repo.write("r.yaml", FAST_EXP)
    repo.write("<b>.cu", kernel(body=f"y[0] = expf(y[1]);  // {HOSTILE}"))
    repo.run("apply", "r.yaml", "--report", "report.html")
    page = open_page(repo.root / "report.html")
    assert page.locator("script, img, h3 b").count() == 0
    assert HOSTILE in page.locator("td.added").last.inner_text()

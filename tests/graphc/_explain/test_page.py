import shutil

import pytest

from graphc import sym
from tests.support import explained_models


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def show(browser):
    """Opens a page, which must then raise no error and ask for nothing."""
    page, problems = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: problems.append(request.url))
    page.on("console", lambda message: problems.append(message.text))

    def shown(markup):
        page.set_content(markup)
        return page

    yield shown
    page.close()
    assert not problems


def box(page, name):
    return page.locator(".node:visible").filter(has=page.get_by_text(name, exact=True))


def panel(page):
    return page.locator("aside > section:visible").inner_text()


def in_view(page, locator):
    inner, outer = locator.bounding_box(), page.locator("#canvas").bounding_box()
    return all(outer[a] <= inner[a] <= outer[a] + outer[b] - inner[b] for a, b in (("x", "width"), ("y", "height")))


@pytest.mark.slow
def test_fallbacks_are_marked_and_a_click_shows_the_source_line(show):
    page = show(explained_models.three_fallbacks().to_html())
    assert page.locator(".node.fallback").count() == 3
    assert panel(page).index("409.6 MB") < panel(page).index("192.0 MB") < panel(page).index("20.5 MB")
    box(page, "joined").click()
    assert 'joined = sym.concat(tags, wide, dim=1, name="joined")' in panel(page) and "409.6" not in panel(page)
    page.keyboard.press("Escape")
    page.locator("#overview .card").nth(1).click()
    assert "lazy_update=True" in panel(page) and "selected" in box(page, "table").get_attribute("class")
    page.get_by_role("button", name="Tables").click()
    assert page.get_by_role("cell", name="grad(table)", exact=True).is_visible()


@pytest.mark.slow
def test_every_word_fits_in_its_box(show):
    page = show(explained_models.factorization_machine().to_html())
    spare = page.eval_on_selector_all(
        ".node text",
        "all => all.map(t => t.parentNode.lastChild.getBBox().width - t.getBBox().x - t.getBBox().width)",
    )
    assert len(spare) > 45 and min(spare) > 0


@pytest.mark.slow
def test_a_stack_of_tables_opens_to_each_of_them(show):
    page = show(explained_models.many_tables().to_html())
    assert page.locator(".node:visible").count() < 30
    box(page, "table0 +24 more").click()
    page.locator("#members").select_option(label="table9")
    assert "1000000 x 16" in panel(page)
    page.get_by_label("Unfold repeats").check()
    assert page.locator(".node:visible").count() == 122 and in_view(page, box(page, "table9"))


@pytest.mark.slow
def test_500_nodes_open_on_the_fallback_and_can_be_searched(show):
    page = show(explained_models.long_chain().to_html())
    assert page.locator(".node:visible").count() == 502
    assert in_view(page, box(page, "dense_x")) and box(page, "dense_x").bounding_box()["width"] > 80
    page.get_by_label("Find a node").fill("layer200")
    page.keyboard.press("Enter")
    assert panel(page).startswith("layer200") and in_view(page, box(page, "layer200"))
    page.get_by_role("button", name="Fit").click()
    assert in_view(page, box(page, "x")) and in_view(page, box(page, "layer249"))


@pytest.mark.slow
def test_markup_in_a_name_or_a_source_line_stays_text(show):
    page = show(
        sym.exp(sym.Variable("</script><img>", stype="csr"), name='"><img>')
        .explain(**{"</script><img>": (2, 2)})
        .to_html()
    )
    box(page, '"><img>').click()
    assert 'sym.Variable("</script><img>"' in panel(page) and page.locator("img").count() == 0


@pytest.mark.slow
def test_the_page_works_inside_a_notebooks_frame(show):
    frame = show(explained_models.three_fallbacks()._repr_html_()).frame_locator("iframe")
    frame.locator("#overview .card").first.click()
    assert "x + 1" in frame.locator("aside > section[data-name]:visible").inner_text()

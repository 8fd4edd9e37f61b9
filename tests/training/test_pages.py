"""The pages of `fit`, `review`, `search` and `report`, in Chromium on a phone and on a laptop."""

import pytest

import trunkhub_eval
from tests.training.test_fit import BUNDLED, write_garments
from trunkhub_serve import build_gallery, search
from trunkhub_train import fit, review

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
LONG_NAME = "a_class_with_a_very_long_name_and_no_space_to_break_it_at"
SCREENS = {"phone": {"width": 390, "height": 844}, "laptop": {"width": 1366, "height": 768}}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    classes = {MARKUP: ("Shirt", 80), LONG_NAME: ("Coat", 80), "pullover": ("Pullover", 80)}
    photos = write_garments(root / "photos", classes, "test")
    return fit(photos, root / "run", init=BUNDLED, time=0)


@pytest.fixture(scope="module")
def pages(result):
    root = result.run.parent
    photos = root / "photos"
    review(result, out=root / "review.csv")
    build_gallery(result.onnx, photos, root / "gallery", split="train")
    search(root / "gallery", photos, split="test", html=root / "search.html")
    trunkhub_eval.report([result, BUNDLED], root / "side.html", data=photos)
    return {"fit": result.report} | {
        name: root / f"{name}.html" for name in ("review", "search", "side")
    }


@pytest.fixture(params=SCREENS)
def screen(request, page):
    page.set_viewport_size(SCREENS[request.param])
    return page


@pytest.mark.parametrize("name", ["fit", "review", "search", "side"])
def test_a_page_fits_the_screen_and_keeps_names_as_text(name, pages, screen):
    screen.goto(pages[name].as_uri())
    screen.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    assert screen.evaluate("document.documentElement.scrollWidth") <= screen.viewport_size["width"]
    assert MARKUP in screen.inner_text("body")
    assert screen.locator("[onerror]").count() == 0


def test_the_first_screen_has_the_score_its_baseline_and_the_choice(result, screen):
    screen.goto(result.report.as_uri())
    header = screen.locator("header")
    box = header.bounding_box()
    assert box["y"] + box["height"] <= screen.viewport_size["height"]
    assert f"{result.test['model']['top1']:.1f}%" in header.inner_text()
    assert f"{result.test['model']['majority']:.1f}%" in header.inner_text()
    assert "Chosen" in header.inner_text()


def test_the_classes_come_weakest_first_with_every_mistake(result, page):
    page.goto(result.report.as_uri())
    names = page.locator("details.class summary bdi").all_inner_texts()
    recalls = [result.classes[name]["recall"] for name in names]
    assert recalls == sorted(recalls)
    mistakes = round(result.test_images * (1 - result.test["model"]["top1"] / 100))
    assert page.locator("details.class figure, details.class li").count() == mistakes > 0

"""The service's page and its reference, in Chromium."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from tests.serving.running import serving
from trunkhub_serve import add_to_gallery, gallery_info, load_predictor

pytestmark = pytest.mark.slow

PASTE = """(bytes) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "pasted.png"));
    document.dispatchEvent(new ClipboardEvent("paste", {clipboardData: data}));
}"""
TEXT_COLOURS = """() => [...document.querySelectorAll("main *")]
    .filter((element) => element.textContent.trim())
    .map((element) => getComputedStyle(element).color)"""
BACKGROUNDS = """() => [...document.querySelectorAll("tbody tr")]
    .map((row) => getComputedStyle(row).backgroundImage)
    .concat(getComputedStyle(document.body).backgroundColor)"""


@pytest.fixture
def service(pets):
    with serving(pets) as client:
        yield client


def open_page(page, service):
    page.goto(str(service.base_url))
    expect(page.locator("#about")).to_contain_text("It recognises")
    return page.locator("article")


def drop(page, *paths):
    """Drop real files or folders, as a file manager does."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 50, "y": 50, "data": data})


def luminance(colour):
    """As WCAG 2 defines it."""
    levels = [int(level) / 255 for level in re.search(r"rgb\((.*?)\)", colour)[1].split(",")]
    linear = [v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in levels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_it_asks_for_the_key_says_what_it_knows_and_keeps_names_as_text(page, pets, queries):
    label = "<img src=x onerror=alert(1)>" * 3
    add_to_gallery(pets, queries[0], label=label)
    page.set_viewport_size({"width": 360, "height": 740})
    with serving(pets, key="secret") as service:
        page.goto(str(service.base_url))
        page.set_input_files("#files", queries[0])
        card = page.locator("article")
        expect(card).to_contain_text("Enter the service's API key")
        page.fill("#key", "wröng")
        page.press("#key", "Enter")
        expect(page.locator("#login")).to_contain_text("That key is wrong.")
        page.fill("#key", "secret")
        page.press("#key", "Enter")
        expect(card.locator("h2")).to_contain_text(label)
        expect(page.locator("#about")).to_contain_text(f"3 classes: {label}, cat, dog.")
        expect(page.locator("#command")).to_contain_text(f"@photo.jpg {service.base_url}/predict")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_dropped_folder_is_answered_in_order_with_labels(page, service, photos, tmp_path):
    cards = open_page(page, service)
    (tmp_path / "empty").mkdir()
    drop(page, photos / "cat", tmp_path / "empty", photos / "dog/1.png")
    expect(cards.locator("> figure")).to_have_text(["0.png", "1.png", "2.png", "1.png"])
    expect(page.get_by_role("alert")).to_have_text("The folder empty holds no photos.")
    expect(cards.last.locator("th")).to_have_text(["Class", "Probability"])
    expect(cards.last.locator(".matches figure").first).to_have_text("dogSimilarity 1.00dog/1.png")


def test_weak_answers_look_weak_and_all_text_has_contrast(page, pets, photos, queries):
    add_to_gallery(pets, queries[0], label="bag")  # which that photo then matches fully
    (noise,) = load_predictor(pets)(photos / "cat/0.png")
    with serving(pets, "--threshold", str(noise.score - 0.01)) as service:
        cards = open_page(page, service)
        page.set_input_files("#files", [queries[0], photos / "cat/0.png", queries[-1]])
        page.evaluate(PASTE, list(b"text"))
        expect(cards.nth(3).get_by_role("alert")).to_contain_text("no known image format")
    headings = ["bag", f"Perhaps {noise.label}", "Unknown: not like any class"]
    expect(cards.locator("h2")).to_have_text(headings)
    expect(cards.nth(0).locator(".weak")).to_have_count(5)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        texts = map(luminance, set(page.evaluate(TEXT_COLOURS)))
        backgrounds = map(luminance, set(page.evaluate(BACKGROUNDS)))
        for pair in itertools.product(texts, backgrounds):
            assert (max(pair) + 0.05) / (min(pair) + 0.05) >= 4.5


def test_each_requests_failure_and_a_hung_service_are_shown(page, service, photos):
    page.clock.install()
    cards = open_page(page, service)
    for number, (failing, other_part) in enumerate([("search*", "h2"), ("predict", "h3")]):
        page.route(f"**/{failing}", lambda route: route.fulfill(status=502), times=1)
        page.set_input_files("#files", photos / "cat/0.png")
        expect(cards.nth(number).get_by_role("alert")).to_contain_text("failed with status 502")
        expect(cards.nth(number).locator(other_part)).to_be_visible()

    page.route("**/model", lambda route: None)  # which never answers
    page.set_input_files("#files", photos / "cat/0.png")
    expect(cards.nth(2)).to_contain_text("Looking…")
    page.clock.fast_forward("01:01")
    expect(cards.nth(2).get_by_role("alert")).to_contain_text("did not answer within 60 seconds")


def test_the_page_and_the_reference_load_nothing_from_elsewhere(page, pets):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with serving(pets) as service:
        open_page(page, service)
        expect(page.locator("#about")).to_contain_text(gallery_info(pets).model)
        page.click("#calling summary")
        page.click("#calling a")
        expect(page.locator(".opblock-summary-path").first).to_contain_text("predict")
        assert all(url.startswith((str(service.base_url), "data:")) for url in requests)

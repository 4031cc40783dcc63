"""The report, as a real browser lays it out."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import daskcluster as dc

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the path"),
]
NAMES = ["顧客の平均購入金額" * 8, "متوسط_قيمة_الطلب" * 5, "<img src=x onerror=alert(1)>$x^$"]
# The elements that stick out of the window or of their own box, unless they lie in one that scrolls.
_OVERFLOWING = """() => [...document.querySelectorAll("body *")].filter(item => {
    const box = item.getBoundingClientRect();
    const spills = item.clientWidth && item.scrollWidth > item.clientWidth + 1;
    return !item.closest(".dc-scroll") && (box.left < 0 || box.right > innerWidth || spills);
}).map(item => item.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.mark.parametrize(
    ("k", "d", "method"), [(2, 3, "auto"), (40, 3, "gmm"), (2, 200, "gmm"), (40, 200, "kmeans")]
)
def test_it_fits_a_desktop_and_a_phone_and_needs_no_network(browser, k, d, method, tmp_path):
    generator = np.random.default_rng(0)
    groups = generator.integers(k, size=1600)
    rows = generator.normal(generator.normal(0, 6, (k, d))[groups])
    frame, settings = pd.DataFrame(rows, columns=[f"{NAMES[j % 3]}{j}" for j in range(d)]), {}
    if method != "kmeans":
        frame["Категория" * 9] = np.array([*NAMES, "_other"])[groups % 4]
        settings = {"categorical": "auto", "covariance_type": "diag"}
    model = dc.fit(frame, k, method=method, stability=k == 2 and d == 3, **settings)
    model.save(tmp_path)
    counts, descriptions = np.bincount(model.predict(frame), minlength=k), model.summary()["set_apart_by"]
    for width in (1280, 360):
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request, seen=requests: seen.append(request.url))
        page.goto(address := (tmp_path / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate(_OVERFLOWING) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 600)")
        headings = [
            "The clusters",
            "Pictures",
            "Columns",
            *["Choices"] * (method == "auto"),
            "Technical detail",
        ]
        assert page.locator("h2").all_inner_texts() == headings
        assert page.locator(".card").count() == k
        for card, size, description in zip(page.locator(".card").all(), counts, descriptions, strict=True):
            assert f"\n{size:,} row" in card.inner_text()
            assert "; ".join(card.locator("li").all_text_contents()) == description
        page.close()

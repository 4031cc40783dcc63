"""The report of a real table whose clusters are slices of one cloud."""

import re

import pandas as pd

import daskcluster as dc


def test_the_customers_cards_can_be_quoted_and_the_verdict_says_slices(data_folder, tmp_path):
    frame = pd.read_csv(path := data_folder / "business" / "customers_marketing.csv", sep=";")
    model = dc.fit(path, 5, method="auto")
    model.save(tmp_path)
    page, labels = (tmp_path / "report.html").read_text(encoding="utf-8"), model.predict(frame)
    assert "The clusters are slices of one cloud" in page
    for cluster, card in enumerate(page.split('<section class="card"')[1:]):
        traits = re.findall(r"<li>(mean|median) (\w+) ([\d,.]*\d).*?\(all: ([\d,.]*\d)", card)
        assert traits
        for statistic, name, *texts in traits:
            for text, rows in zip(texts, (frame[labels == cluster], frame), strict=True):
                assert text == f"{rows[name].agg(statistic):,.{len(text.partition('.')[2])}f}"

import datetime

import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.flows.run_context import day_at
from daskcluster.jobs.config import JobConfig

DAY = datetime.date(2024, 3, 1)


@pytest.mark.parametrize(
    ("path", "filled"),
    [
        ("day={date}", "day=2024-03-01"),
        ("{date-1}/{date+31}", "2024-02-29/2024-04-01"),
        ("s3://lake/{date-1:%Y/%m/%d}/*.csv", "s3://lake/2024/02/29/*.csv"),
        (
            "{a,b}/{}/{dates}/{date.year}/{date:x}/{/{date}",
            "{a,b}/{}/{dates}/{date.year}/{date:x}/{/2024-03-01",
        ),
    ],
)
def test_only_dates_in_paths_are_filled(path, filled):
    config = JobConfig(data=path, k=2, output=path, weights="{date}").with_date(DAY)
    assert (config.data, config.output, config.weights) == ([filled], filled, "{date}")


def test_the_time_zone_decides_the_day():
    moment = datetime.datetime(2024, 3, 1, 2, tzinfo=datetime.UTC)
    assert day_at(moment, "UTC") == DAY
    assert day_at(moment, "America/New_York") == datetime.date(2024, 2, 29)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "Europe", "/UTC"])
def test_an_unknown_time_zone_is_refused(zone):
    with pytest.raises(DaskclusterError, match="IANA"):
        day_at(datetime.datetime.now(datetime.UTC), zone)


def test_an_offset_beyond_the_calendar_is_refused():
    with pytest.raises(DaskclusterError, match="counts days"):
        JobConfig(data="{date-99999999999}", k=2, output="out").with_date(DAY)

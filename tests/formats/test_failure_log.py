import json

import pytest

from clustersim import InputError, load_campaign

HOUR, DAY = 3600, 86_400
CLEAN = "time,node,repaired\n2026-03-02 04:10,n3,2026-03-02 10:10\n2026-03-15 09:00,n1,2026-03-16 09:30\n"
AS_READ = [(4 * HOUR + 600, "n3", 6 * HOUR), (13 * DAY + 9 * HOUR, "n1", 24.5 * HOUR)]


@pytest.fixture
def load(tmp_path):
    def load(text, name="log.csv", **overrides):
        (tmp_path / name).write_bytes(text.encode())
        (tmp_path / "plan.yaml").write_text(f"days: 30\nfailures: {{replay: {name}}}")
        return load_campaign(tmp_path / "plan.yaml", overrides)

    return load


def read(settings):
    return [(each.at, each.node, each.repair) for each in settings.failures.replay]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff# from the pager\r\nFailures by time\r\n\r\n"
        + CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        "Date;Time;Host;Downtime (h)\n02.03.2026;04:10;n3;6\n15.03.2026;09:00;n1;24,5",
        "failed at,node,repair time\n3/2/2026 4:10 AM,n3,360 min\n3/15/2026 9:00 AM,n1,1-00:30:00",
        "time,node,repair\n02/03/26 04:10,n3,6 h\n15/03/26 09:00,n1,24.5 hours",
        'time,node,repair\n"March 2, 2026 04:10",n3,6 h\n15 Mar 2026 09:00,n1,24.5 h',
        "NodeName|TimeStart|TimeEnd|\nn3|2026-03-02T04:10:00|2026-03-02T10:10:00|\n"
        "n1|2026-03-15T09:00:00|2026-03-16T09:30:00|",
        "time,node,repaired\n2026-03-02T04:10Z,n3,2026-03-02 12:10 UTC+2\n"
        "2026-03-15T10:00+01:00,n1,2026-03-16 09:30 UTC",
        "timestamp,node,repair_s\n1772424600,n3,21600\n1773565200,n1,88200",
        "time,node,event\n2026-03-16 09:30,n1,up\n2026-03-15 09:00,n1,down\n"
        "2026-03-02 10:10,n3,up\n2026-03-02 04:10,n3,down",
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(load, text):
    settings = load(text)
    assert read(settings) == AS_READ
    assert settings.warnings == (
        "log.csv: the campaign begins on 2026-03-02 at 00:00; set start to choose another time",
    )


def test_the_start_leaves_out_what_came_before(load):
    settings = load(CLEAN, start="2026-03-15")
    assert read(settings) == [(9 * HOUR, "n1", 24.5 * HOUR)]
    assert settings.warnings == ("log.csv: 1 left out, for coming before the start",)


def test_a_list_takes_dates_too():
    listed = [
        {"at": "2026-03-02 04:10", "node": "n3", "repaired": "2026-03-02 10:10"},
        {"at": "2026-03-15 09:00", "node": "n1", "repair": "24.5 h"},
    ]
    assert read(load_campaign(None, {"days": 30, "failures.replay": listed})) == AS_READ


def test_starts_and_ends_are_paired_by_node_and_type(load):
    events = [
        ("b", 0.5, "end", "Fan", "stuck"),
        ("a", 1, "start", "GPU", "ECC"),
        ("a", 2, "start", "GPU", "lost"),
        ("a", 2.5, "end", "GPU", "lost"),
        ("a", 4, "end", "GPU", "ECC"),
        ("b", 5, "start", "NIC", "down"),
    ]
    log = [
        {"node_id": node, "event_time": day, "event_type": f"fault_{event}"}
        | {"fault_type": {"Level": "Hardware", "Class": part, "Desc": detail}}
        for node, day, event, part, detail in events
    ]
    settings = load(json.dumps(log), "log.json")
    assert read(settings) == [(DAY, "a", 3 * DAY), (2 * DAY, "a", DAY / 2), (5 * DAY, "b", None)]
    assert [each.component for each in settings.failures.replay] == ["GPU", "GPU", "NIC"]
    assert "no start" in settings.warnings[0] and "take recovery.repair: 1" in settings.warnings[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,cause\nn3,HBM", "needs a column time"),
        ("time,node", "has no failures"),
        (
            "time,node\n02/03/2026 04:10,n3",
            "line 2: '02/03/2026 04:10' could have the day or the month first",
        ),
        ("time,node\nMar 2 04:10,n3", "line 2: 'Mar 2 04:10' is not a date with a year"),
        ("time,node\n2026-02-30,n3", "line 2: '2026-02-30' is not a date"),
        ("time,node\n2026-03-02 04:10 IST,n3", "line 2: IST may be any of several time zones"),
        ("time,node\n2026-03-02,n3\n36 h,n1", "line 3: mixes dates with times"),
        (
            "time,node\n2026-03-02T01:00Z,n3\n2026-03-03,n1",
            "line 3: mixes dates with and without a time zone",
        ),
        ("time,repair\n36 h,4", "line 2: 4 has no unit"),
        ("time,repaired\n2026-03-02,2026-03-01", "line 2: is repaired before it fails"),
        ("time,cause\n36 h,fan, broken", "line 2: has 3 cells under 2 titles"),
        ("time,takes\n36 h,hall", "line 2, takes: must be 'host', 'rack' or 'switch'"),
        ('[{"time": "1 h"}, 7]', "write a list of objects"),
        ('[{"time": "1 h"}', "is it cut off?"),
    ],
)
def test_a_bad_log_is_refused_by_file_and_line(load, text, message):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert refusal.value.source.endswith("log.csv")
    assert message in str(refusal.value)

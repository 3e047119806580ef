"""The dashboard in Chromium, beside `streamkpi query`."""

from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import confusion_matrix

from broker import free_ports
from streamkpi import Monitor
from support.alerts import QUALITY, stream
from support.browser import assert_shows, figure, opened, pairs, rows, traces
from support.commands import streamkpi, streamkpi_json, wait_until
from support.records import at, predictions
from support.serving import AWKWARD, HOSTILE, TASKS, events, filled, served

OVER_TIME = "The metric in each window"
LEADS = dict(zip(TASKS, ["roc_auc", "accuracy", "f1_micro", "mae"], strict=True))
SERVE = {"port": 0}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {task: filled(tmp_path_factory.mktemp(task), task) for task in TASKS}


def address_of(page):
    return {key: value for key, (value,) in parse_qs(urlsplit(page.url).query).items()}


def assert_page_equals(page, result):
    for name, (value, *_, usual) in pairs(page, "#kpis").items():
        assert_shows(value, result["metrics"][name])
        assert_shows(usual.removeprefix("baseline "), result["baseline"]["metrics"][name])
    every = pairs(page, "#metrics dl")
    assert every.keys() == result["metrics"].keys()
    for name, (value,) in every.items():
        assert_shows(value, result["metrics"][name])
    line, windows = traces(page, OVER_TIME)[0], result["windows"]
    assert line["y"] == [window["metrics"][LEADS[result["task"]]] for window in windows]
    assert line["x"] == [window["start"].removesuffix("Z") for window in windows]
    if "confusion" in result:
        shown = rows(page, "#predicted" if result["task"] == "binary" else "#classes .matrix")
        assert [row[0] for row in shown] == result["confusion"]["labels"]
        assert [list(map(figure, row[1:])) for row in shown] == result["confusion"]["counts"]
    if result["task"] == "binary":
        curves = result["curves"]
        assert traces(page, "ROC curve")[0]["y"] == curves["roc"]["tpr"]
        assert traces(page, "Precision and recall")[0]["y"] == curves["pr"]["precision"]
        assert traces(page, "Calibration")[0]["y"] == curves["calibration"]["positive_rate"]
    elif result["task"] == "regression":
        assert traces(page, "Density (PDF)")[0]["y"] == result["curves"]["error_pdf"]["density"]
        assert traces(page, "Cumulative (CDF)")[0]["y"] == result["curves"]["error_cdf"]["share"]
    else:
        listed = rows(page, '[aria-label="By class"]')
        assert [row[0] for row in listed] == sorted(
            result["classes"], key=lambda name: result["classes"][name]["f1"]
        )
        for name, _, precision, *_ in listed:
            assert_shows(precision, result["classes"][name]["precision"])


@pytest.mark.parametrize("task", TASKS)
def test_the_page_equals_query_with_and_without_a_filter(browser, models, task):
    toml = models[task]
    result = streamkpi_json("query", toml, "--since", "24h")
    with served(toml) as url, opened(browser, url + "/") as page:
        assert_page_equals(page, result)
        segments = rows(page, "#segments")
        assert [row[0] for row in segments[:2]] == [HOSTILE, "BR"]
        figures = {row["segment"]["country"]: row["metrics"] for row in result["segments"]}
        for name, count, lead, *_ in segments:
            own = figures[name.replace("\\n", "\n")]
            assert_shows(count, own["count"])
            assert_shows(lead, own[LEADS[task]])

        for value in (HOSTILE, AWKWARD):
            page.get_by_role("link", name=value.replace("\n", "\\n"), exact=True).click()
            expect(page.locator(".filter b")).to_contain_text(value.partition("\n")[0])
            assert address_of(page) == {"since": "24h", "where": f"country={value}"}
            where = streamkpi_json("query", toml, "--since", "24h", "--where", f"country={value}")
            assert where["metrics"] == pytest.approx(figures[value])
            assert_page_equals(page, where)
            assert len(rows(page, "#segments")) == len(segments)

        page.get_by_text("other", exact=True).first.click()
        page.get_by_label("Since").fill("2h")
        page.get_by_label("Since").press("Enter")
        expect(page.locator("#vitals dd").first).to_have_text("20")
        page.get_by_role("link", name="Show all").click()
        expect(page.locator(".filter")).to_have_count(0)
        page.get_by_role("link", name="all", exact=True).click()
        expect(page.locator("#vitals")).to_contain_text("1,920")

        page.wait_for_selector(".js-plotly-plot")
        page.set_viewport_size({"width": 360, "height": 700})
        wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)


@pytest.mark.parametrize(("task", "name"), [("binary", 1), ("multiclass", HOSTILE)])
def test_the_slider_by_keyboard_equals_scikit_learn(browser, models, task, name):
    records = list(events(task))
    truth = [each["y_true"] == name for each in records]
    scores = np.array([x["y_score"] if task == "binary" else x["y_score"][name] for x in records])

    def assert_at(threshold):
        expect(page.locator(".slider output")).to_have_text(str(threshold))
        expect(page.locator("#moved")).to_be_visible()
        exact = confusion_matrix(truth, scores >= threshold)
        assert [list(map(figure, row[1:])) for row in rows(page, "#moved")] == exact.tolist()
        assert_shows(pairs(page, ".rates")["recall"][0], exact[1, 1] / exact[1].sum())
        assert traces(page, "ROC curve")[-1]["y"] == [exact[1, 1] / exact[1].sum()]

    with served(models[task]) as url, opened(browser, url + "/?since=all") as page:
        if task == "multiclass":
            page.get_by_label("Class", exact=True).select_option(name)
        page.get_by_role("slider").focus()
        for _ in range(20):
            page.keyboard.press("ArrowLeft")
        assert_at(0.3)
        page.get_by_label("Metric", exact=True).select_option("log_loss")
        page.reload()
        assert_at(0.3)
        assert traces(page, OVER_TIME)[0]["name"] == "log_loss"
        page.get_by_role("button", name="Reset").press("Enter")
        expect(page.locator(".slider output")).to_have_text("0.5")
        assert "threshold" not in address_of(page)
        assert page.locator("#predicted:visible").count() == (task == "binary")


def test_regression_shows_the_median_and_the_mad(browser, models):
    errors = np.array([each["y_true"] - each["y_pred"] for each in events("regression")])
    with served(models["regression"]) as url, opened(browser, url + "/?since=all") as page:
        page.wait_for_selector("#errors")
        median, mad = page.locator("#errors b").all_text_contents()
        assert_shows(median, np.median(errors))
        assert_shows(mad, np.median(np.abs(errors - np.median(errors))))
        page.get_by_role("button", name="r2").press("Enter")
        assert address_of(page)["sort"] == "r2"
        shown = [figure(row[4]) for row in rows(page, "#segments")]
        assert shown == sorted(shown)


def test_alerts_estimates_drift_and_the_challenger(browser):
    log = stream(100, [(80, 100)], where="BR").replace({"country": {"BR": HOSTILE}})
    log = log.assign(other=0.1 + 0.8 * log.y_true, amount=np.arange(len(log)) % 7 + log.id // 7000)
    log = log.rename(columns={"amount": HOSTILE}).astype({"y_true": object})
    log.loc[log.id >= 9700, "y_true"] = None
    keys = {"segments": ["country"], "features": [HOSTILE], "fields": {"challenger": "other"}}
    rule = QUALITY | {"name": f"<b>{HOSTILE}"}
    with Monitor(name=HOSTILE, **keys, alerts=[rule], serve=SERVE) as monitor:
        monitor.consume(log)
        result = monitor.query(since="7d").to_dict()
        with opened(browser, monitor.url + "/?since=7d&kpi=accuracy", color_scheme="dark") as page:
            (alert,) = result["alerts"]
            expect(page.locator("#verdict h2")).to_have_text("1 alert is firing")
            expect(page.locator("#verdict li").first).to_contain_text(alert["causes"][0]["summary"])
            expect(page).to_have_title(f"(!) {HOSTILE}")
            assert pairs(page, "#kpis")["accuracy"][1].endswith("worse")
            assert pairs(page, "#vitals")["Label coverage"] == ["97%"]

            _, challenger, estimate = traces(page, OVER_TIME)
            assert challenger["y"] == [1] * 97 + [None] * 3
            assert estimate["line"]["dash"] == "dash"
            assert estimate["y"] == [None] * 97 + [
                x["estimates"]["accuracy"] for x in result["windows"][97:]
            ]
            band, *_ = page.locator("#timeline .plot").evaluate("plot => plot.layout.shapes")
            assert band["x0"] + "Z" == alert["opened"]
            expect(page.locator("#timeline .legend")).to_contain_text(rule["name"])

            expect(page.locator("#contest .lead")).to_contain_text("The challenger is better")
            assert rows(page, "#contest")[0][:3:2] == ["accuracy", "1.0000"]
            field, _, psi, *_ = rows(page, "#drift")[0]
            assert field == HOSTILE
            assert_shows(psi, max(row["psi"] for row in result["drift"]))
            expect(page.locator("#feature-trends summary .name").first).to_have_text(HOSTILE)

            colour = estimate["line"]["color"]
            page.emulate_media(color_scheme="light")
            wait_until(lambda: traces(page, OVER_TIME)[2]["line"]["color"] != colour)
            page.get_by_role("link", name="Show only these").click()
            expect(page.locator(".filter b")).to_have_text(f"country = {HOSTILE}")
            assert address_of(page)["kpi"] == "accuracy"


def test_it_refreshes_in_place_and_explains_each_empty_state(browser):
    keys = {"segments": ["country"], "serve": SERVE | {"token": "a=b é"}}
    login = {"username": "anyone", "password": "a=b é"}
    with (
        Monitor(**keys) as monitor,
        opened(browser, monitor.url + "/", http_credentials=login) as page,
    ):
        expect(page.locator(".empty")).to_contain_text("The first will show within seconds")
        monitor.update(at(0, y_true=None))
        expect(page.locator(".empty")).to_contain_text("No prediction in this range has a label")
        monitor.consume(predictions(100))
        expect(page.locator("#metrics")).to_contain_text("count100")
        page.get_by_text("As a table").click()
        page.get_by_role("slider").press("ArrowRight")

        monitor.consume([*predictions(200, seed=1), at(1, y_score="high", country="XY")])
        expect(page.locator("#metrics")).to_contain_text("count300")
        expect(page.locator("#vitals")).to_contain_text("300")
        assert pairs(page, "#records dl")["rejected"] == ["1"]
        assert sum(figure(cell) for row in rows(page, "#moved") for cell in row[1:]) == 300
        assert len(traces(page, OVER_TIME)[0]["y"]) == 4
        expect(page.get_by_role("slider")).to_be_focused()
        expect(page.locator(".slider output")).to_have_text("0.51")
        expect(page.get_by_role("region", name="Figures by window")).to_be_visible()


def test_the_focus_stays_on_a_segment_that_moves_and_y_pred_rules_the_matrix(browser):
    def records(country, y_pred):
        return [
            at(
                0,
                country=country,
                y_true=n % 2,
                y_pred=y_pred,
                y_score=0.6 + n % 2 * (y_pred - 0.5) / 2,
            )
            for n in range(40)
        ]

    with Monitor(segments=["country"], serve=SERVE) as monitor:
        monitor.consume(records("A", 0) + records("B", 1))
        with opened(browser, monitor.url + "/") as page:
            expect(page.locator(".slider output")).to_have_text("none: as y_pred says")
            assert pairs(page, ".rates")["precision"] == pairs(page, "#kpis")["precision"][:1]
            page.get_by_role("link", name="A", exact=True).focus()
            monitor.consume(records("A", 1) * 9 + records("B", 0) * 9)
            expect(page.locator("#segments a").first).to_have_text("B")
            expect(page.get_by_role("link", name="A", exact=True)).to_be_focused()


def test_it_says_when_there_is_no_store_no_monitor_or_no_server(browser, tmp_path):
    toml, (port,) = tmp_path / "model.toml", free_ports(1)
    toml.write_text('segments = ["country"]')
    with ExitStack() as server:
        url = server.enter_context(served(toml, "--port", str(port)))
        with opened(browser, url + "/", may_fail=True) as page:
            expect(page.locator("#overview")).to_contain_text("no monitor has run with this state")
            filled(tmp_path, "binary")
            expect(page.locator("#overview .banner")).to_contain_text("The monitor stopped")
            expect(page.locator("#metrics")).to_contain_text("count960")
            server.close()
            expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
            expect(page.locator("#metrics")).to_contain_text("count960")
            server.enter_context(served(toml, "--port", str(port)))
            expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("task", TASKS)
def test_the_html_file_needs_nothing_else(browser, models, task, tmp_path):
    streamkpi(
        "query", models[task], "--since", "24h", "--format", "html", "--output", tmp_path / "q.html"
    )
    with opened(browser, (tmp_path / "q.html").as_uri(), offline=True) as page:
        assert_page_equals(page, streamkpi_json("query", models[task], "--since", "24h"))
        assert rows(page, "#segments")[0][0] == HOSTILE
        page.get_by_label("Metric", exact=True).select_option("count")
        assert traces(page, OVER_TIME)[0]["y"] == [40] * 24


def test_report_and_compare_as_html(browser, tmp_path):
    log, file = tmp_path / "log.csv", tmp_path / "page.html"
    frame = stream(10)
    frame.assign(**{HOSTILE: 0.1 + 0.8 * frame.y_true}).to_csv(log, index=False)
    file.write_text(streamkpi("report", log, "--format", "html").stdout)
    with opened(browser, file.as_uri(), offline=True) as page:
        expect(page).to_have_title("log.csv")
        page.get_by_role("slider").press("Home")
        assert [row[1] for row in rows(page, "#moved")] == ["0", "0"]

    call = ["compare", log, "--task", "binary", "--baseline", "y_score", "--candidate", HOSTILE]
    result = streamkpi_json(*call)
    streamkpi(*call, "--format", "html", "--output", file)
    with opened(browser, file.as_uri(), offline=True) as page:
        verdict = f"The candidate, {HOSTILE}, is better, on 1,000 events."
        expect(page.locator(".lead")).to_have_text(verdict)
        for name, first, second, _ in rows(page, "#contest"):
            assert_shows(first, result["baseline"]["metrics"][name])
            assert_shows(second, result["candidate"]["metrics"][name])
        drawn = traces(page, "Errors, cumulative: higher is better")
        assert [each["y"] for each in drawn] == [
            result["error_cdf"][side] for side in ("baseline", "candidate")
        ]
        expect(page.locator(".legend")).to_contain_text(HOSTILE)

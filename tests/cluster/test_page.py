"""hpd's page in a real browser. It leaves a picture of it in the build folder, as page.png."""

import signal

import pytest
from browser import PROGRAM, Browser
from harness import BUILD, ENDLESS, wait_until

MARKUP = '<img src=x onerror="window.ran = 1"></td>'


@pytest.fixture
def browser(cluster):
    if not PROGRAM:
        pytest.skip("it needs Chromium")
    started = Browser(cluster)
    yield started
    started.close()


def test_the_page_follows_a_job_through_a_loss_and_loads_nothing_from_elsewhere(cluster, browser):
    def last_step_drawn():
        labels = browser.each("#loss svg", "it.getAttribute('aria-label')")
        return int(labels[0].split()[-1]) if labels else 0

    page = cluster.start_daemon_with_page()
    browser.open(page)
    wait_until(lambda: browser.each("#jobs .empty", "it.textContent"))
    command = cluster.hptrain(*ENDLESS, "--mesh", "dp=2,tp=2")
    cluster.launch(
        4,
        *command,
        flags=["--job", "night", "--min-workers", 2, "--max-restarts", 0],
        HP_DAEMON=cluster.address,
    )
    first = wait_until(last_step_drawn)
    wait_until(lambda: last_step_drawn() > first)

    [job] = browser.rows("jobs")
    assert [job[0], *job[2:5]] == ["night", "running", "4/4", "shm"]
    assert browser.each("#throughput polyline", "it.points.length > 1") == [True]
    workers = cluster.query("workers", "night")
    assert [int(row[2]) for row in browser.rows("ranks")] == [each["pid"] for each in workers]
    assert all(
        width > 0 for width in browser.each("#ranks .bar span", "it.getBoundingClientRect().width")
    )
    host = workers[0]["host"]
    assert browser.rows("meshes")[:2] == [
        ["dp=0", f"rank 0 {host}", f"rank 1 {host}"],
        ["dp=1", f"rank 2 {host}", f"rank 3 {host}"],
    ]
    layouts = cluster.query("layouts", "night")
    assert [(row[0], row[4]) for row in browser.rows("layouts")] == [
        (layout["name"], ", ".join(layout["placements"])) for layout in layouts
    ]

    cluster.signal_worker("night", 3, signal.SIGKILL)
    wait_until(
        lambda: [row[2] for row in browser.rows("events")] == ["recovered", "lost", "started"]
    )
    assert "SIGKILL" in browser.rows("ranks")[3][-1]
    browser.save_picture(BUILD / "page.png")
    requests = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
    assert len(requests) > 5
    assert all(url.startswith(page) for url in requests)
    for complaint in ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]:
        assert browser.seen(complaint) == []


def test_names_stay_text_and_an_outage_is_shown(cluster, browser):
    page = cluster.start_daemon_with_page()
    daemon = cluster.processes[-1]
    for name in [MARKUP, "plain"]:
        command = cluster.hptrain("--steps", 1)
        cluster.launch(
            1, *command, flags=["--job", name], HP_DAEMON=cluster.address, HP_HOST=MARKUP
        ).expect(0)
    browser.open(page, width=400)
    wait_until(lambda: browser.each("#job-name", "it.textContent") == ["plain"])
    browser.evaluate("document.querySelectorAll('#jobs a')[1].click()")
    wait_until(lambda: browser.each("#job-name", "it.textContent") == [MARKUP])
    assert browser.rows("jobs")[1][0] == browser.rows("ranks")[0][1] == MARKUP
    assert browser.evaluate("[document.images.length, 'ran' in window]") == [0, False]
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")

    assert browser.each("#outage", "it.hidden") == [True]
    daemon.signal(signal.SIGTERM)
    wait_until(lambda: browser.each("#outage", "it.hidden") == [False])

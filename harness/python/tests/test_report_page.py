"""The HTML report in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from stressrun import find_binary

TARGETS = Path(__file__).parents[3] / "targets"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "</pre></title><script>alert(1)</script><img src=x onerror=alert(2)>\"'`&amp;"
HOSTILE = f"""import os
os.write(1, b"w" * 3000)
os.write(2, {MARKUP!r}.encode() + b"\\x1b[2J\\xff\\xfe=cmd()\\n")
def fail(): raise ValueError({MARKUP!r})
fail.__code__ = fail.__code__.replace(co_name={MARKUP!r})
fail()
"""
# The least contrast of any text with what lies behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
    const paint = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const rgba = colour => {
        paint.clearRect(0, 0, 1, 1); paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1);
        return [...paint.getImageData(0, 0, 1, 1).data];
    };
    const linear = byte => byte <= 10 ? byte / 3294 : ((byte / 255 + .055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => .05 + .2126 * linear(r) + .7152 * linear(g) + .0722 * linear(b);
    const behind = element => {
        const own = rgba(getComputedStyle(element).backgroundColor);
        return own[3] ? own : behind(element.parentElement);
    };
    const hasText = element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim());
    return Math.min(...[...document.querySelectorAll("body *")].filter(hasText).map(element => {
        const ratio = light(rgba(getComputedStyle(element).color)) / light(behind(element));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE, timeout=180_000)


def stressrun(folder, *words):
    ran = subprocess.run([find_binary(), *words], cwd=folder, capture_output=True, text=True, check=False)
    assert ran.returncode in (0, 1), ran.stderr
    return ran.stdout


def hunt(folder, flags, *target):
    flags = ["--json", "--seed", "7", "--out", "run", "--python", sys.executable, *flags.split()]
    return json.loads(stressrun(folder, *flags, *target))


def open_page(browser, folder, name):
    """Opens the report, and checks what must hold for every page."""
    stressrun(folder, "report", "run")
    address, page, events = (folder / "run/report.html").as_uri(), browser.new_page(), []
    for event in ("request", "console", "dialog", "pageerror"):
        page.on(event, lambda happened: events.append(getattr(happened, "url", happened)))
    page.goto(address)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    backgrounds = set()
    for scheme, width in [("light", 390), ("dark", 1100), ("light", 1100)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        if os.environ.get("SCREENSHOTS"):
            page.screenshot(
                path=Path(os.environ["SCREENSHOTS"], f"{name}-{scheme}-{width}.png"), full_page=True
            )
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2
    assert events == [address]
    assert page.locator("script, img, iframe, link, object").count() == 0
    return page


@pytest.fixture(scope="module")
def clash(tmp_path_factory):
    """A real run: two extensions that crash in one order of import."""
    built = tmp_path_factory.mktemp("clash")
    subprocess.run(["make", "-s", "-C", TARGETS, f"OUT={built}", "unique_symbol"], check=True)
    folder = built / "buggy/unique_symbol"
    return folder, hunt(folder, "--iters 160 --cold --vary order,hash --shrink-time 20s", "repro.py")


def test_a_real_run(browser, clash):
    folder, summary = clash
    page, (finding,) = open_page(browser, folder, "real"), summary["findings"]
    assert page.locator("h1").inner_text() == "1 finding in repro.py"
    assert "SIGSEGV in vocab::count_words" in page.locator("main > :first-child h2").inner_text()
    assert page.locator("article pre").first.inner_text() == finding["minimal"]["repro"].rstrip()
    assert page.locator(".stack .native").first.inner_text().count("vocab::count_words") == 1
    assert "repro.py:12" in page.locator(".stack .python").inner_text()
    assert page.locator(".steps td:nth-child(3)").all_inner_texts() == [
        *(str(step["runs"]) for step in summary["steps"]),
        str(summary["shutdown_runs"]),
    ]
    assert page.locator(".path tbody tr").count() == len(finding["minimal"]["path"]) > 1

    row = page.locator(".rates tr", has_text="smallest repro")
    track, bar = (row.locator(part).bounding_box() for part in (".track", ".interval"))
    drawn = [(edge - track["x"]) / track["width"] for edge in (bar["x"], bar["x"] + bar["width"])]
    assert drawn == pytest.approx(finding["minimal"]["ci95"], abs=0.01)
    order = next(effect for effect in finding["effects"] if effect["factor"] == "order")
    assert "{failures}/{trials}".format(**order["on"]) in page.locator("tr", has_text="order on").inner_text()

    rows = [row.locator("th, td").all_inner_texts() for row in page.locator(".grid tbody tr").all()]
    accel, vocab = ([label.endswith(name) for label, *_ in rows].index(True) for name in ("accel", "vocab"))
    failures = order["on"]["failures"]
    assert (rows[accel][vocab + 1], rows[vocab][accel + 1][:2]) == (f"{failures}/{failures}", "0/")


def test_a_run_with_no_finding(browser, tmp_path):
    (tmp_path / "fine.py").write_text("import math\nprint(math.pi)\n")
    hunt(tmp_path, "--iters 20 --vary none", "fine.py")
    page = open_page(browser, tmp_path, "clean")
    assert page.locator("h1").inner_text() == "No finding in fine.py"
    assert page.locator("article").count() == 0
    assert page.locator(".rates tbody tr").inner_text().split() == [
        "as",
        "written",
        "0/20",
        "0%",
        "to",
        "17%",
    ]


def test_hostile_output(browser, tmp_path):
    (tmp_path / "<b>.py").write_text(HOSTILE)
    hunt(tmp_path, "--iters 4 --vary none --shrink-time 3s", "<b>.py", "</title>")
    page = open_page(browser, tmp_path, "hostile")
    assert page.title() == "1 finding in '<b>.py' '</title>'"
    assert page.locator("b").count() == 0
    assert f"{MARKUP}\\u{{1b}}[2J\ufffd\ufffd=cmd()" in page.locator("details pre").first.inner_text()
    assert MARKUP in page.locator(".stack .python").first.inner_text()


def test_the_page_for_100_000_trials_and_200_findings_is_under_2_mb(clash, tmp_path):
    folder, summary = clash
    run = shutil.copytree(folder / "run", tmp_path / "run", symlinks=True)
    log = (run / "trials.jsonl").read_text().splitlines(keepends=True)[: summary["trials"]]
    (run / "trials.jsonl").write_text("".join(log) * (100_000 // len(log)))
    loud = {**summary["findings"][0], "stdout": "<" * 4000, "stderr": "&" * 4000}
    (run / "summary.json").write_text(json.dumps({**summary, "trials": 100_000, "findings": [loud] * 200}))
    page = stressrun(tmp_path, "report", "run", "--format", "html")
    assert "100,000 trials" in page
    assert len(page.encode()) < 2_000_000

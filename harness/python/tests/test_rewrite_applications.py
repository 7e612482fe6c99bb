"""The rewriter on the scripts in corpora/applications, with every candidate really run."""

from pathlib import Path

import pytest
from rewrite_driver import Application, count_lines, script_of, size_of

APPLICATIONS = Path(__file__).parents[3] / "corpora" / "applications"
# For each script, the most candidates that it may take, and the conditions under which it fails and passes.
CASES = {
    "sensor_dump": (5, {}),
    "thumbnail_cache": (18, {"env": {"MALLOC_PERTURB_": "165"}, "passing": {"MALLOC_PERTURB_": "0"}}),
    "ticket_office": (4, {"pause": "seat = self.free.pop()", "passing": {}}),
    "ledger_transfer": (12, {"pause": "with target.lock:", "passing": {}}),
    "log_search": (20, {}),
    "mail_spool": (3, {"pause": 0}),
    "top_scores": (9, {}),
    "invoice_export": (10, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_an_application_ends_within_twice_the_shortest_repro(name):
    folder, (most_runs, options) = APPLICATIONS / name, CASES[name]
    if options.get("pause"):
        lines = [line.strip() for line in (folder / "app.py").read_text().split("\n")]
        options = {**options, "pause": lines.index(options["pause"]) + 1}
    app = Application(folder, **options)
    best, runs = app.serve().shrink(app.fails)
    assert size_of(best) <= 2 * count_lines((folder / "expert.py").read_text()), script_of(best)
    assert runs <= most_runs
    if (folder / "fixed.py").exists():
        assert app.run((folder / "fixed.py").read_text(), {})[0] == 0

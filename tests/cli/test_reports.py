"""The HTML reports, as Chromium shows them."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

MARKUP = "&amp; 'Zoë'" if os.name == "nt" else '"><img src=x onerror=alert(1)><script>&amp;'
COMMANDS = {
    "evaluate": ("model.onnx", "--data=people", "--leave-one-out"),
    "cluster": ("model.onnx", "people", "labels.csv"),
    "inspect": ("people", "--model=model.onnx", "--no-sheet"),
}
# The reports forbid scripts, so another page looks into them.
VIEWER = """<meta charset="utf-8"><body><script>
addEventListener("load", async () => {
  const found = [];
  for (const { contentDocument: page } of document.querySelectorAll("iframe")) {
    const all = (selector) => [...page.querySelectorAll(selector)];
    await Promise.all(all("img").map((image) => new Promise((done) => {
      image.onload = image.onerror = done;
      image.loading = "eager";
      if (image.complete) done();
    })));
    found.push({
      widths: all("img").map((image) => image.naturalWidth),
      names: all("figure small").map((each) => each.textContent),
      headings: all("h3").map((each) => each.textContent),
      missed: all("figure.orange").length,
      foreign: all("script, link, a, [onerror], [src]:not([src^='data:'])").length,
    });
  }
  document.body.textContent = JSON.stringify(found);
});
</script>"""


@pytest.fixture
def people(photo):
    for n in range(24):
        photo(n // 6 if n else 3, f"people/{n // 6}{MARKUP}/{n}{MARKUP}.png")


@pytest.mark.slow
def test_a_browser_shows_every_image_with_its_name_as_text(cli, people, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    for name, arguments in COMMANDS.items():
        cli(name, *arguments, "--report", f"{name}.html")
    frames = "".join(f'<iframe src="{name}.html"></iframe>' for name in COMMANDS)
    (viewer := tmp_path / "viewer.html").write_text(VIEWER + frames)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", "--virtual-time-budget=20000", "--dump-dom"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    done = subprocess.run([browser, *flags, viewer.as_uri()], capture_output=True, timeout=120)
    (body,) = re.findall("<body>(.*)</body>", done.stdout.decode(), re.DOTALL)
    scores, groups, suspects = pages = json.loads(html.unescape(body))
    for page in pages:
        assert page["widths"] == [16] * len(page["names"]) and not page["foreign"]
        assert set(page["names"]) <= {f"{n}{MARKUP}.png" for n in range(24)}
    aps = [float(re.findall(r"AP ([\d.]+)%", heading)[0]) for heading in scores["headings"]]
    assert len(aps) == 24 and aps == sorted(aps) and scores["missed"]
    assert scores["names"][0] == suspects["names"][0] == f"0{MARKUP}.png"
    assert (len(groups["headings"]), len(groups["names"])) == (4, 24)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_report_replaces_only_a_report(cli, people, name):
    Path("own.html").write_text("<p>mine")
    assert "would destroy it" in cli(name, *COMMANDS[name], "--report=own.html", fails=True)
    assert "end it in .html" in cli(name, *COMMANDS[name], "--report=page.png", fails=True)
    for _ in range(2):
        cli(name, *COMMANDS[name], "--report=page.html")
    assert "<script" not in Path("page.html").read_text("utf-8")

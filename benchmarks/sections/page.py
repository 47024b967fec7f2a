"""Measure the latency from a click on the live page until the new posterior is painted."""

import statistics

from benchmarks.live_page import CHROMIUM_PATH, launch_chromium, start_server
from benchmarks.measure import UnavailableError, format_duration, format_table

TITLE = "An observation on the live page"
ORDER = 70

# Each click produces evidence that is not in the server's cache.
CLICKS = {
    "diagnosis": ["sound", "worn", "cracked", "low", "sound", "worn", "true", "sound", "cracked"],
    "project": ["clear", "doubtful", "true", "clear", "soft", "doubtful", "false", "clear", "firm"],
    "reliability": ["works", "sticks", "true", "works", "false", "sticks"],
    "insurance": ["steady", "rising", "true", "steady", "false", "rising"],
}

MEASURE_CLICK_SCRIPT = """async (state) => {
  const page = (await import("/static/state.js")).state;
  const frame = () => new Promise(requestAnimationFrame);
  const start = performance.now();
  document.querySelector(`[data-state="${state}"]`).click();
  do await frame(); while (document.body.ariaBusy === "true");
  await new Promise((painted) => setTimeout(painted));
  if (document.querySelector("#notices").textContent) throw new Error("The page has no converged answer.");
  return [(performance.now() - start) / 1000, page.cases[0].posterior.report.seconds];
}"""


def run() -> str:
    if CHROMIUM_PATH is None:
        raise UnavailableError("Chromium is not on PATH")
    rows = []
    with launch_chromium() as browser:
        for name, states in CLICKS.items():
            with start_server(f"example:{name}") as (url, _):
                page = browser.new_page()
                page.goto(url)
                page.locator(".sparkline").first.wait_for()
                times, inference_times = zip(
                    *(page.evaluate(MEASURE_CLICK_SCRIPT, state) for state in states), strict=True
                )
                page.close()
            durations = statistics.median(times), statistics.median(inference_times), max(times)
            rows.append([name, str(len(times)), *map(format_duration, durations)])
    return (
        "The time from a click on a state until headless Chromium has painted every node's new posterior, "
        "on each shipped example at `tol=1e-3`. No click repeats an earlier set of observations. "
        "The aim is 100 ms.\n\n"
        + format_table(["Model", "Clicks", "Median", "Inference alone, median", "Slowest"], rows)
    )

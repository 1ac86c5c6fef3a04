"""Print the races that race.py saved as Markdown tables, and plot their leads.

usage: report.py PLOT.svg TITLE=FILE.json...
"""

import json
import math
import statistics
import sys
from pathlib import Path

from matplotlib import pyplot

Race = dict[str, dict[str, float]]  # an engine that refused a model took for ever
ENGINES = {
    "tempra": "Tempra",
    "tempra_bf16": "Tempra, `--precision bf16`",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "openvino_default": "OpenVINO, default precision",
    "litert": "LiteRT",
    "onedal": "oneDAL",
}


def lead(times: dict[str, float]) -> float:
    (ours,) = (name for name in times if name.startswith("tempra"))
    return min(time for name, time in times.items() if name != ours) / times[ours]


def figure(time: float | None) -> str:
    if time is None:
        return ""
    if math.isinf(time):
        return "refused"
    return f"{time:,.0f}" if time >= 100 else f"{time:.3g}"


def print_table(title: str, race: Race) -> None:
    engines = [name for name in ENGINES if any(name in times for times in race.values())]
    print(f"## {title}\n\n| Model | {' | '.join(ENGINES[name] for name in engines)} | Lead |")
    print(f"|---|{'--:|' * (len(engines) + 1)}")
    for model, times in race.items():
        cells = " | ".join(figure(times.get(name)) for name in engines)
        print(f"| {model} | {cells} | {lead(times):.2f} |")
    if len(race) > 1:
        mean = statistics.geometric_mean(map(lead, race.values()))
        print(f"| geometric mean |{' |' * len(engines)} {mean:.2f} |")
    print()


def plot(path: str, races: dict[str, Race]) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    count = sum(map(len, races.values()))
    _, axes = pyplot.subplots(figsize=(7, 0.17 * count + 1), layout="constrained")
    names: list[str] = []
    for title, race in races.items():
        places = range(len(names), len(names) + len(race))
        leads = [lead(times) for times in race.values()]
        bars = axes.barh(places, [value - 1 for value in leads], left=1, label=title)
        axes.bar_label(bars, [f"{value:.2f}" for value in leads], padding=2)
        names += race
    axes.set_yticks(range(count), names)
    axes.set(xscale="log", ylim=(count, -1), xlabel="The fastest peer's time over Tempra's")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 40], ["0.5", "1", "2", "5", "10", "20", "40"])
    axes.minorticks_off()
    axes.margins(x=0.08)
    axes.use_sticky_edges = False
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(loc="center right")
    pyplot.savefig(
        path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None
    )


def main(picture: str, *arguments: str) -> None:
    pairs = (argument.split("=", 1) for argument in arguments)
    races = {title: json.loads(Path(file).read_text()) for title, file in pairs}
    for title, race in races.items():
        print_table(title, race)
    plot(picture, races)


if __name__ == "__main__":
    main(*sys.argv[1:])

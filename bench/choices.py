"""Time every candidate of every form on each layer, and print what the compiler's choices lose.

usage: choices.py [--target T] [--rounds N] [--times FILE] [--layers] MODEL...
Each model is built once for each candidate, which `--variant FORM:N` forces on all the layers that
it suits. So a layer is timed with its weights as far away as they really are. Run it from the
project's root, or set TEMPRA to the program.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

TEMPRA = os.environ.get("TEMPRA", "build/tempra")
CHOSEN = "cheapest:0"
WIDTHS = (1, 2, 3, 4, 5, 6, 8)
CANDIDATES = (
    CHOSEN,
    *(f"{form}:{n}" for form in ("tiles", "dots", "winograd_strips") for n in WIDTHS),
    *(f"{form}:0" for form in ("pairs", "unpacked", "amx", "planes", "sums", "sparse")),
    *("winograd:2", "winograd:4", "winograd_inline:0"),
)
LAYER = re.compile(r"(?:Conv|Gemm|MatMul|LSTM|GRU) '[^']*'")
Times = dict[str, dict[str, list[float]]]  # by layer and spelling: the seconds in each build


def output(*arguments: str | Path) -> str:
    return subprocess.run([TEMPRA, *arguments], check=True, capture_output=True, text=True).stdout


def spellings(model: Path, options: list[str]) -> dict[str, str]:
    """For each layer, the lines of the prepared graph that tell its candidates apart."""
    found: dict[str, str] = defaultdict(str)
    for line in output("compile", model, "--dump", "prepare", *options).splitlines():
        text, _, origin = line.partition("  # ")
        if LAYER.fullmatch(origin) and re.search(r"form=|reduce", text):
            found[origin] += re.sub(r"%\d+ (= )?", "", text).strip() + "; "
    return found


def profile(model: Path, options: list[str]) -> dict[str, float]:
    report = json.loads(
        output("bench", model, "--profile", "--json", "--seconds", "0.01", *options)
    )
    seconds: dict[str, float] = defaultdict(float)
    for kernel in report["kernels"]:
        if names := LAYER.findall(kernel["nodes"]):
            seconds[names[-1]] += kernel["seconds"]
    return seconds


def measure(model: Path, target: str, rounds: int, times: Times) -> None:
    """Builds each candidate that spells some layer in a new way. They take turns."""
    builds = []
    seen = {(layer, spelling) for layer in times for spelling in times[layer]}
    for candidate in CANDIDATES:
        options = ["--target", target, "--variant", candidate]
        own = spellings(model, options)
        if not own.items() <= seen:
            seen |= own.items()
            builds.append((options, own))
    runs = [[profile(model, options) for options, _ in builds] for _ in range(rounds)]
    for i, (_, own) in enumerate(builds):
        for layer in own.keys() & runs[0][i].keys():
            best = min(run[i][layer] for run in runs)
            times.setdefault(layer, {}).setdefault(own[layer], []).append(best)


def loss(model: Path, target: str, times: Times, verbose: bool) -> float:
    chosen = spellings(model, ["--target", target, "--variant", CHOSEN])
    ours = least = 0.0
    for layer in (layer for layer in chosen if chosen[layer] in times.get(layer, {})):
        typical = {key: statistics.median(values) for key, values in times[layer].items()}
        own, best = typical[chosen[layer]], min(typical, key=typical.__getitem__)
        ours, least = ours + own, least + typical[best]
        if verbose and own > 1.05 * typical[best]:
            print(f"  {own * 1e6:9.1f} {chosen[layer]}\n  {typical[best] * 1e6:9.1f} {best}\n")
    return ours / least - 1 if least else 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="native")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--times", type=Path, help="keep the times here, to try another cost model")
    parser.add_argument("--layers", action="store_true", help="list those that lose 5%% or more")
    args = parser.parse_args()
    kept = json.loads(args.times.read_text()) if args.times and args.times.exists() else {}
    losses = []
    print(f"| Loss against the best, on {args.target} | |\n|---|--:|")
    for model in args.models:
        times = kept.setdefault(f"{args.target} {model}", {})
        measure(model, args.target, args.rounds, times)
        if args.times:
            args.times.write_text(json.dumps(kept))
        losses.append(loss(model, args.target, times, args.layers))
        name = model.parent.name if model.stem == "model" else model.stem
        print(f"| {name} | {losses[-1]:.1%} |", flush=True)
    print(f"| mean | {statistics.mean(losses):.1%} |")


if __name__ == "__main__":
    main()

"""Test the CUDA target on a GPU, race it against PyTorch, and write one report.

Each part has a share of the time, and hands on what it does not use. One that runs out is stopped,
and the report has what it finished. The exit status is 0 only if every part ran whole and passed.
"""

import argparse
import contextlib
import importlib.util
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHAPES = ROOT / "tests/kernels.shapes"
STAND_IN = ROOT / "tests/kernels/cuda/mock_nvcc"
# Of one core, for nvcc and two starts of a program. It decides how many cases fit a part's time.
SECONDS_FOR_CASE = 3
SANITIZERS = "memcheck", "racecheck", "synccheck"


@dataclass
class Result:
    passed: bool
    summary: str
    details: str = ""


def usable_cores() -> int:
    """A container may see all of a machine's cores, and be allowed the time of a few."""
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):  # There is no quota, or it is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def stop(process: "subprocess.Popen[bytes]") -> None:
    """`tempra test` has each case in a group of its own, which it stops if it is given the time."""
    os.killpg(process.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(2)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Bench:
    def __init__(self, options: argparse.Namespace):
        self.options, self.folder = options, options.output.resolve()
        self.tempra = options.tempra.resolve() if options.tempra else self.folder / "build/tempra"
        self.nvcc = str(STAND_IN) if options.stand_in else os.environ.get("CUDACXX", "nvcc")
        self.cores = usable_cores()
        self.end = 0.0  # Of the part that is running.

    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0)

    def run(self, log: str, *command: object) -> tuple[int | None, str]:
        """Returns the exit status, which is None if time ran out, and all that it printed."""
        path = self.folder / f"{log}.log"
        with path.open("w") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdout=output,
                stderr=subprocess.STDOUT,
                env={"CMAKE_BUILD_PARALLEL_LEVEL": str(self.cores), **os.environ}
                | {"TEMPRA_CACHE_DIR": str(self.folder / "cache")},
                start_new_session=True,
            )
            status = None
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(self.seconds_left())
            finally:
                if status is None:
                    stop(process)
        return status, path.read_text(errors="replace")

    def test(self, log: str, cases: list[object], *flags: object, cost: float = 1) -> Result:
        """As many of the cases as there is time for, if each takes `cost` times the usual."""
        command = [self.tempra, "test", *cases, "--target", "cuda", "--cc", self.nvcc]
        count = len(self.run(log, *command, "--list")[1].splitlines())
        fitting = self.seconds_left() * self.cores / (SECONDS_FOR_CASE * cost)
        sample = max(math.ceil(count / max(fitting, 1)), 1)
        while sample > 1 and self.run(log, *command, "--list", "--sample", sample)[0]:
            sample -= 1  # That sample is empty.
        status, text = self.run(log, *command, "-v", "--sample", sample, *flags)
        passed, failed, skipped = (
            len(re.findall(f"^{word} ", text, re.MULTILINE)) for word in ("PASS", "FAIL", "SKIP")
        )
        unrun = len(re.findall("^SKIP .*built, not run", text, re.MULTILINE))
        summary = f"{f'about 1 in {sample} of' if sample > 1 else 'all'} {count} cases: "
        summary += f"{passed} passed, {failed} failed, {skipped - unrun} skipped"
        summary += f", {unrun} built but not run" * bool(unrun)
        summary += "; stopped for time" * (status is None)
        others = [line for line in text.splitlines() if not line.startswith(("PASS ", "SKIP "))]
        is_good = status == 0 and passed > 0
        return Result(is_good, summary, "" if is_good else quoted("\n".join(others[:80])))


def quoted(text: str) -> str:
    return f"```\n{text.strip()}\n```" if text.strip() else ""


def build(bench: Bench) -> Result:
    status, text = bench.run("build", ROOT / "tools/build.sh", bench.folder / "build")
    if status != 0:
        return Result(False, "failed" if status else "stopped for time", quoted(text[-4000:]))
    target = "--target", "cuda", "--cc", bench.nvcc
    return Result(True, "built", quoted(bench.run("targets", bench.tempra, "targets", *target)[1]))


def shapes(bench: Bench) -> Result:
    return bench.test("shapes", [SHAPES], "--expectations", ROOT / "tests/expectations.txt")


def weights(bench: Bench) -> Result:
    folder = bench.folder / "weights"
    status, text = bench.run("weights", sys.executable, ROOT / "bench/gpu_weights.py", folder)
    if status != 0:
        return Result(False, "the models were not written", quoted(text[-4000:]))
    return bench.test("weights", [folder])


def generate_nodes(bench: Bench, folder: Path) -> str | None:
    """Writes the cases that the evaluator passes, since each onnx has errata. Returns any error."""
    unfinished = folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    script = ROOT / "tests/newest_cases.py"
    status, text = bench.run("cases", sys.executable, script, folder, unfinished)
    if status == 0:
        status, text = bench.run("evaluated", bench.tempra, "test", unfinished, "--evaluate")
    if not re.search(r"^\d+ passed", text, re.MULTILINE):
        return text[-4000:]
    for name in re.findall(r"^FAIL (\S+)@", text, re.MULTILINE):
        shutil.rmtree(unfinished / "new" / name)
    unfinished.rename(folder)
    return None


def nodes(bench: Bench) -> Result:
    onnx, folder = importlib.util.find_spec("onnx"), bench.options.cases
    if not folder and onnx and onnx.origin:
        folder = Path(onnx.origin).parent / "backend/test/data/node"
    if not folder:
        return Result(False, "not run: install onnx, or name a folder of cases with --cases")
    if folder.is_dir() or bench.options.cases:
        return bench.test("nodes", [folder], "--expectations", ROOT / "tests/expectations.txt")
    folder = bench.folder / "nodes"  # From 1.23 on, onnx stores no cases and generates them.
    error = None if folder.is_dir() else generate_nodes(bench, folder)
    if error is not None:
        return Result(False, "the cases were not generated", quoted(error))
    return bench.test("nodes", [folder])


def sanitizer(bench: Bench) -> Result:
    beside_nvcc = Path(shutil.which(bench.nvcc) or ".").resolve().parent
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path=beside_nvcc
    )
    if not program:
        return Result(False, "not run: there is no compute-sanitizer")
    results, end = {}, bench.end
    for i, tool in enumerate(SANITIZERS):
        bench.end = time.monotonic() + (end - time.monotonic()) / (len(SANITIZERS) - i)
        runner = [program, "--tool", tool, "--error-exitcode", "9", "--require-cuda-init", "no"]
        # Each instance takes one of 10 ports by default, and racecheck a thread for every core.
        runner += ["--max-connections", str(10 * bench.cores)]
        runner += ["--racecheck-num-workers", "1"] * (tool == "racecheck")
        cases: list[object] = [SHAPES, "-k", "large_tiles or attention or x600 or x700 or x1000"]
        results[tool] = bench.test(tool, cases, "--runner", shlex.join(runner), cost=10)
    return Result(
        all(result.passed for result in results.values()),
        "; ".join(f"{tool}, {result.summary}" for tool, result in results.items()),
        "\n\n".join(result.details for result in results.values() if result.details),
    )


def race(bench: Bench) -> Result:
    options = bench.options
    command = [sys.executable, "-u", ROOT / "bench/gpu_race.py", bench.tempra, bench.nvcc]
    command += [bench.folder / "race", "--batches", *options.batches, "--models", *options.models]
    status, text = bench.run("race", *command, *["--stand-in"] * options.stand_in)
    lines = text.splitlines()
    rows = [line for line in lines if line.startswith("|")]
    rest = "\n".join(line for line in lines if not line.startswith("|"))
    timed = sum(row.endswith("| agree |") for row in rows)
    summary = f"{timed} of {len(options.models) * len(options.batches)} timed, with equal outputs"
    summary += "; stopped for time" * (status is None)
    return Result(status == 0, summary, "\n".join(rows) + "\n\n" + quoted(rest[-4000:]))


# With their shares of the time.
PARTS: dict[str, tuple[Callable[[Bench], Result], int]] = {
    "build": (build, 45),
    "race": (race, 130),
    "sanitizer": (sanitizer, 85),
    "weights": (weights, 15),
    "nodes": (nodes, 55),
    "shapes": (shapes, 140),
}


def first_line(*command: str, having: str = "") -> str:
    try:
        text = subprocess.run(
            command, capture_output=True, text=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return "none found"
    return next((line for line in text.splitlines() if having in line), "none found")


def machine(bench: Bench) -> str:
    fields = "--query-gpu=name,compute_cap,memory.total,driver_version"
    facts = {
        "GPU": first_line("nvidia-smi", fields, "--format=csv,noheader"),
        "nvcc": first_line(*shlex.split(bench.nvcc), "--version", having="release"),
        "Cores": bench.cores,
        "Commit": first_line("git", "-C", str(ROOT), "describe", "--always", "--dirty"),
    }
    if bench.options.stand_in:
        facts["GPU"] = "NONE: a stand-in ran the kernels on the CPU, so the times mean nothing"
    return "\n".join(f"- {name}: {value}" for name, value in facts.items())


def parse_arguments() -> argparse.Namespace:
    networks = "resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "encoder"
    parser = argparse.ArgumentParser("bench/gpu.sh", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    add("-o", "--output", type=Path, default=ROOT / "build/gpu", help="for report.md and the logs")
    add("--seconds", type=float, default=470, help="for all the parts together")
    add("--tempra", type=Path, help="use this program, and build none")
    add("--cases", type=Path, help="ONNX's node cases; by default those of the package onnx")
    add("--models", nargs="+", default=[f"large_{n}" for n in networks], help="of make_zoo.py")
    add("--batches", nargs="+", type=int, default=[1, 32])
    add("--stand-in", action="store_true", help="try this script on a CPU, with a mock of CUDA")
    options = parser.parse_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {part!r}; they are {', '.join(PARTS)}")
    return options


def main() -> int:
    started, options = time.monotonic(), parse_arguments()
    bench = Bench(options)
    bench.folder.mkdir(parents=True, exist_ok=True)
    chosen = {"build", *(options.parts or PARTS)} - ({"build"} if options.tempra else set())
    waiting = [name for name in PARTS if name in chosen]
    table = ["| Part | Passed | Seconds | Result |", "|---|---|---|---|"]
    heading, details, passed = f"# Tempra on CUDA\n\n{machine(bench)}", [], True
    while waiting:
        share = PARTS[waiting[0]][1] / sum(PARTS[name][1] for name in waiting)
        name, now = waiting.pop(0), time.monotonic()
        # Nothing can run without the build, so that may take all the time there is.
        bench.end = now + (started + options.seconds - now) * (1 if name == "build" else share)
        result = PARTS[name][0](bench)
        passed &= result.passed
        verdict = "yes" if result.passed else "NO"
        table.append(f"| {name} | {verdict} | {time.monotonic() - now:.0f} | {result.summary} |")
        details += [f"## {name}\n\n{result.details}"] * bool(result.details.strip())
        report = "\n\n".join([heading, "\n".join(table), *details]) + "\n"
        (bench.folder / "report.md").write_text(report)
        print(table[-1], flush=True)
        if name == "build" and not result.passed:
            break
    print(f"The report is {bench.folder / 'report.md'}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

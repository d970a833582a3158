"""Runs convoy beside its peers, and prints a table of ratios. See docs/performance.md."""

import argparse
import importlib
import sys
import time
from types import ModuleType

from benchmarks import harness, publish, results
from benchmarks.step_time import contestants

NAMES = (
    *("step_time", "memory", "crowded", "all_reduce", "all_reduce_hosts", "overlap", "scale"),
    *("hooks", "checkpoint", "restart", "elastic", "blocks", "exported", "input", "tokens"),
    *("webdataset", "gpu"),
)


def benchmark(name: str) -> ModuleType:
    """It has needs(options), a list of "program NAME" and "peer NAME", and measure(options)."""
    return importlib.import_module(f"benchmarks.{name}.compare")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(NAMES)}")
    add("--rounds", type=int, help="how often each contestant takes its turn")
    add("--models", nargs="+", choices=contestants.MODELS, help="train only these")
    add("--against", nargs="+", choices=contestants.RIVALS, help="train beside only these")
    add("--quick", action="store_true", help="only show that it runs; the figures mean nothing")
    add("--set-up-only", action="store_true", help="install and build, and run nothing")
    add("--publish", action="store_true", help="run nothing; put the latest results in the docs")
    add("--needs", action="store_true", help=argparse.SUPPRESS)  # For ./dev.
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in NAMES:
            parser.error(f"there is no benchmark '{name}'. Choose from: {', '.join(NAMES)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


def run(name: str, options: harness.Options) -> results.Report:
    print(f"bench: {name}", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    try:
        report: results.Report = benchmark(name).measure(options)
    except harness.Skipped as reason:
        report = results.Report(notes=[f"Skipped {name}: {reason}"])
    except harness.Failed as error:
        report = results.Report(notes=[f"FAILED {name}: {error}"], failed=True)
    print(f" {time.monotonic() - start:.0f} s", file=sys.stderr)
    return report


def main() -> int:
    arguments = parse()
    names = arguments.names or NAMES
    options = harness.Options(
        rounds=arguments.rounds,
        quick=arguments.quick,
        models=arguments.models or contestants.MODELS,
        against=arguments.against or contestants.RIVALS,
    )
    if arguments.needs:
        for name in () if arguments.publish else names:
            print(*benchmark(name).needs(options), sep="\n")
        return 0
    if arguments.publish:
        publish.publish(NAMES)
    if arguments.publish or arguments.set_up_only:
        return 0

    reports = []
    for name in names:
        reports.append(run(name, options))
        if not options.quick and not reports[-1].failed:
            reports[-1].save(harness.RESULTS / f"{name}.json")
    print(results.markdown(reports))
    return int(any(report.failed for report in reports))


if __name__ == "__main__":
    sys.exit(main())

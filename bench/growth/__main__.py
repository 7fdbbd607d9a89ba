"""Prints how rlxbuf's time and memory grow, and where they jump. One thread, unless a table says otherwise."""

import argparse
import os

import rlxbuf as rb
from bench.growth import cliffs, scaling
from bench.peers import CACHE
from bench.report import QUICK_WARNING, machine_text
from bench.timing import QUICK, Effort

TABLES = {
    "sizes": scaling.sizes,
    "threads": scaling.threads,
    "steps": scaling.steps,
    "widths": cliffs.widths,
    "shares": cliffs.shares,
    "axes": cliffs.axes,
    "where": cliffs.where,
    "spacing": cliffs.spacing,
    "thresholds": cliffs.thresholds,
    "busy": cliffs.busy_thread,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--quick", action="store_true", help="check everything and time a single call")
    options = parser.parse_args()
    if unknown := [name for name in options.tables if name not in TABLES]:
        parser.error(f"no table is called {unknown[0]}. Fix: choose from {', '.join(TABLES)}.")
    os.environ.setdefault("RLXBUF_CACHE_DIR", str(CACHE / "rlxbuf"))
    rb.set_num_threads(1)
    effort = QUICK if options.quick else Effort(rounds=15, batch_seconds=0.005)
    print(f"{machine_text()}.", *([QUICK_WARNING] if options.quick else []), flush=True)
    for name in options.tables or TABLES:
        print(f"\n{TABLES[name](effort)}", flush=True)


if __name__ == "__main__":
    main()

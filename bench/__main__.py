"""Times rlxbuf beside its peers on one CPU thread, and writes a table, JSON and a chart."""

import argparse
import json
import os
import sys
import traceback
from pathlib import Path

if not __package__:  # `python bench` measures the installed rlxbuf, so the checkout comes last on the path
    sys.path[:] = [*sys.path[1:], str(Path(__file__).resolve().parent.parent)]

from bench.peers import CACHE, MODULES, Peers, pin, use_one_thread
from bench.results import Result, Row, measure
from bench.runs import RecordedPeers, medians, run_apart
from bench.timing import FULL, QUICK, Effort


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("filter", nargs="*", help="run the rows whose group or name has any of these texts in it")
    parser.add_argument("--peers", nargs="+", choices=MODULES, default=MODULES, metavar="PEER", help=", ".join(MODULES))
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--quick", action="store_true", help="check every contender and time a single call")
    parser.add_argument("--runs", type=int, default=1, help="run this many processes, and keep each row's median")
    parser.add_argument("--verbose", action="store_true", help="show every contender's time, not only the fastest")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for the results (%(default)s)")
    return parser


def title(row: Row) -> str:
    return f"{row.group}: {row.work}".replace("`", "")


def run(rows: list[Row], peers: Peers, effort: Effort, verbose: bool) -> tuple[list[Result], list[Row]]:
    """Measures the rows, showing progress. Returns the results, and the rows that failed."""
    from bench.report import ratio_text, time_text

    results, failed = [], []
    for number, row in enumerate(rows, 1):
        print(f"[{number}/{len(rows)}] {title(row)} ... ", end="", file=sys.stderr, flush=True)
        pin(row.cores)
        try:
            result = measure(row, peers, effort)
        except Exception:
            print(f"FAILED\n{traceback.format_exc()}", file=sys.stderr)
            failed.append(row)
            continue
        if result is None:
            print("skipped: it needs a peer that is not here", file=sys.stderr)
            continue
        results.append(result)
        shown = result.peers if verbose else result.peers[:1]
        parts = [f"{peer.name} {time_text(peer.seconds)} ({ratio_text(peer.ratio)})" for peer in shown]
        print(time_text(result.ours.seconds), *parts, sep="\n    " if verbose else "; ", file=sys.stderr)
    return results, failed


def write(results: list[Result], peers: Peers, effort: Effort, folder: Path) -> None:
    from bench import report

    table = report.table(results, peers, effort)
    print(table)
    (folder / "results.md").write_text(table, encoding="utf-8")
    (folder / "results.json").write_text(json.dumps(report.record(results, peers, effort), indent=1) + "\n")
    (folder / "results.png").unlink(missing_ok=True)
    try:
        from bench import chart
    except ImportError as error:
        print(f"No chart: {error}. Fix: pip install matplotlib.", file=sys.stderr)
    else:
        if compared := [result for result in results if result.peers]:
            caption = report.QUICK_WARNING if effort == QUICK else f"One thread of {report.machine_text()}"
            chart.draw(compared, caption, folder / "results.png")
    print(f"Results are in {folder}", file=sys.stderr)


def main() -> None:
    parser = arguments()
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.runs == 1:  # the other runs would inherit the pinning
        use_one_thread()
    os.environ.setdefault("RLXBUF_CACHE_DIR", str(CACHE / "rlxbuf"))
    from bench.rows import ROWS  # NumPy and rlxbuf read the environment as they load

    rows = [row for row in ROWS if any(text.lower() in title(row).lower() for text in options.filter or [""])]
    if not rows:
        parser.error(f"no row matches {' or '.join(options.filter)}. Fix: see the names with --list.")
    if options.list:
        print(*map(title, rows), sep="\n")
        return
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}. Fix: name a folder that can be written.")
    peers, effort = Peers(options.peers), QUICK if options.quick else FULL
    if options.runs > 1:
        flags = [f"--{flag}" for flag in ("quick", "verbose") if getattr(options, flag)]
        records = run_apart(["--peers", *options.peers, *flags, "--", *options.filter], options.runs)
        write(medians(rows, records), RecordedPeers(records[0]), effort, options.out)
        return
    results, failed = run(rows, peers, effort, options.verbose)
    write(results, peers, effort, options.out)
    if failed:
        sys.exit("Failed: " + "; ".join(map(title, failed)))


if __name__ == "__main__":
    main()

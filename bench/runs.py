"""Several runs, each in a process of its own. Where a process's memory happens to lie moves short calls by a third."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.peers import Peers
from bench.results import Entry, Result, Row

Record = dict[str, Any]  # as report.record gives it


class RecordedPeers(Peers):
    """The peers that another process loaded."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.missing, self._versions = record["missing"], dict[str, str](record["versions"])

    def versions(self) -> dict[str, str]:
        return self._versions


def run_apart(arguments: Sequence[str], count: int) -> list[Record]:
    """Exits if a run fails."""
    records = []
    for number in range(1, count + 1):
        print(f"Run {number} of {count}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, str(Path(__file__).parent), "--out", folder, *arguments]
            if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
                sys.exit(f"Run {number} failed.")
            records.append(json.loads(Path(folder, "results.json").read_text()))
    return records


def medians(rows: Sequence[Row], records: Sequence[Record]) -> list[Result]:
    """For each row, the run with the median ratio; of two in the middle, the lower."""
    results = []
    for row in rows:
        runs = [run for record in records for run in record["rows"] if run["work"] == row.work]
        if runs:
            runs.sort(key=lambda run: run["peers"][0]["ratio"] if run["peers"] else 0)
            run = runs[(len(runs) - 1) // 2]
            results.append(Result(row, Entry(**run["ours"]), [Entry(**peer) for peer in run["peers"]]))
    return results

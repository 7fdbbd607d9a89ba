import pytest

from bench import peers as peer_list
from bench import report
from bench.peers import Peers
from bench.results import Row, measure, summarize
from bench.runs import medians
from bench.timing import FULL, QUICK, Contender


def result_of(**times):
    contenders = [Contender(name, "pass", {}, bool) for name in times]
    return summarize(Row("Group", "work", lambda _: contenders), contenders, list(times.values()))


def test_a_row_shows_its_fastest_peer():
    result = result_of(rlxbuf=[1e-6], slow=[9e-6], fast=[2e-6])
    assert "| work | 1 µs | fast | 2 µs | 2.00 |\n" in report.table([result], Peers(), FULL)


def test_several_runs_give_each_row_its_median():
    results = [result_of(rlxbuf=[1e-6], peer=[seconds]) for seconds in (9e-6, 1e-6, 3e-6, 4e-6)]
    records = [report.record([result], Peers(), FULL) for result in results]
    assert medians([results[0].row], records)[0].peers == results[2].peers


def test_missing_peer_is_named_and_its_row_has_no_ratio(monkeypatch):
    monkeypatch.setitem(peer_list.MODULES, "Absent", "a_module_that_is_not_installed")

    def build(peers):
        yield Contender("rlxbuf", "1", {}, bool)
        if peers.load("Absent"):
            yield Contender("Absent", "1", {}, bool)

    peers = Peers()
    result = measure(Row("Group", "work", build), peers, QUICK)
    assert result.peers == []
    assert "Missing peers: Absent (No module named" in report.table([result], peers, QUICK)
    assert list(report.record([result], peers, QUICK)["missing"]) == ["Absent"]


def test_peer_that_was_not_asked_for_is_neither_loaded_nor_missing():
    peers = Peers(["ctypes"])
    assert peers.load("NumPy") is None
    assert peers.load("ctypes").__name__ == "ctypes"
    assert (list(peers.loaded), peers.missing) == (["ctypes"], {})


@pytest.mark.parametrize(
    ("seconds", "text"), [(4.26e-8, "42.6 ns"), (9.997e-7, "1 µs"), (0.12, "120 ms"), (3, "3.00 s")]
)
def test_times_have_three_digits_and_a_unit(seconds, text):
    assert report.time_text(seconds) == text

import pytest

from bench.timing import QUICK, TRIAL_ROUNDS, Contender, Effort, WrongResult, checked_timer, race, ratio


def test_wrong_contender_is_named_before_anything_is_timed():
    calls = []
    right = Contender("right", "calls.append(1) or 4", {"calls": calls}, lambda value: value == 4)
    wrong = Contender("wrong", "2 + 3", {}, lambda value: value == 4)
    with pytest.raises(WrongResult, match=r"wrong gave a wrong result for `2 \+ 3`"):
        race([right, wrong], QUICK)
    assert calls == [1]


def test_idle_contender_cannot_pass_on_what_another_wrote():
    out = []
    worker = Contender("worker", "out[:] = [4]", {"out": out}, lambda _: out == [4], out.clear)
    idler = Contender("idler", "pass", {}, lambda _: out == [4], out.clear)
    with pytest.raises(WrongResult, match="idler"):
        race([worker, idler], QUICK)


def test_feed_and_rebound_names_carry_over_between_batches():
    seen = []
    names = {"seen": seen, "count": 0}
    statement = "count += 1\nseen.append((count, item))"
    timer = checked_timer(Contender("a", statement, names, lambda after: after["count"] == 1, feed="xyz"))
    timer(2)
    timer(2)
    assert seen == [(1, "x"), (2, "x"), (3, "y"), (4, "z"), (5, "x")]


def test_every_round_runs_every_contender_in_a_changing_order():
    log = []
    contenders = [Contender(name, f"log.append({name!r})", {"log": log}, lambda _: True) for name in "abc"]
    race(contenders, Effort(rounds=8, batch_seconds=0))
    rounds = ["".join(log[k : k + 3]) for k in range(3, len(log), 3)]
    assert [sorted(order) for order in rounds] == [["a", "b", "c"]] * 8
    assert len(set(rounds)) > 1


def test_only_outclassed_peers_stop_early():
    contenders = [Contender("any", seconds, {}, bool, self_timed=True) for seconds in ("50", "1", "2", "10")]
    times = race(contenders, Effort(rounds=7, batch_seconds=0), drop_outclassed=True)
    assert times == [[50] * 7, [1] * 7, [2] * 7, [10] * TRIAL_ROUNDS]


def test_ratio_is_the_median_of_the_rounds_and_not_of_the_times():
    assert ratio([3, 6, 3], [1, 2, 2]) == 3  # the medians' ratio is 1.5

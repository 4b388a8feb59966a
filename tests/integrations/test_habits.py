"""What programs do on ranks out of habit gives each record once, or a refusal."""

import pytest
from scripts.launching import launch, reports
from support import write_ids

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("habits")
    write_ids(folder / "data", [30, 20, 31, 20])
    launch("habits_on_ranks.py", folder=folder)
    return reports(folder)


@pytest.mark.parametrize(
    "habit",
    [
        *["own share", "wrapper", "batches", "own files, unsplit", "validation on rank 0"],
        *["peek", "peek at batches", "stock peek", "peek in workers", "many peeks, unshuffled"],
        "peek in persistent workers",
    ],
)
def test_each_record_comes_once(seen, habit):
    assert sorted(seen[habit][0] + seen[habit][1]) == list(range(101))


def test_other_right_programs_are_not_refused(seen):
    assert seen["everything"] == [list(range(101))] * 2
    assert seen["first sample"] == [[0], [1]] and [len(ids) for ids in seen["first batch"]] == [8, 8]
    for habit, count in ("plain wrapper", 50), ("padded", 51), ("training", 51):
        assert [len(ids) for ids in seen[habit]] == [count, count]


@pytest.mark.parametrize(
    ("habit", "remedy"),
    [
        ("plain loop", "shard(0, 1)"),
        ("one record each", "shard(0, 1)"),
        ("evaluation", 'remainder="keep"'),
        ("stock evaluation", 'remainder="keep"'),
        ("evaluation in workers", 'remainder="keep"'),
    ],
)
def test_every_rank_refuses(seen, habit, remedy):
    assert all(remedy in message for message in seen[habit])


@pytest.mark.parametrize(
    "habit",
    [
        *["own files", "own seed", "own seed, endless", "own batch size", "many peeks"],
        *["own seed in workers", "own seed in workers, endless", "many peeks in workers"],
    ],
)
def test_ranks_that_differ_are_found_out(seen, habit):
    assert any("give every rank the same files" in message for message in seen[habit])

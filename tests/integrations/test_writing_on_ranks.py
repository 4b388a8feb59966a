"""On ranks, what is written or read through `compat` has every record, or is refused."""

import pytest
from scripts.launching import launch, reports
from support import write_ids

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("writing")
    write_ids(folder / "data", [8, 5])
    launch("writing_on_ranks.py", folder=folder)
    return reports(folder)


@pytest.mark.parametrize("case", ["dataset", "wrapper", "loader", "convert"])
def test_a_rank_writes_the_whole_dataset(seen, case):
    assert list(map(sorted, seen[case])) == [list(range(13))] * 2


@pytest.mark.parametrize("case", ["share", "generator of a share", "compat own files, unsplit"])
def test_shares_that_were_asked_for(seen, case):
    assert sorted(seen[case][0] + seen[case][1]) == list(range(13))


def test_right_programs_for_compat(seen):
    assert seen["compat written"] == [list(range(8))] * 2
    assert seen["compat loader"] == [[0, 1, 2, 3], [4, 5, 6, 7]] and seen["compat peek"] == [[8], [11]]
    assert seen["compat padded"] == [[8, 9, 10], [11, 12, 8]]
    assert list(map(sorted, seen["compat training"])) == [[8, 9, 10], [8, 11, 12]]


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("generator", "shard(0, 1)"),
        ("compat plain loop", "split_ranks=True"),
        ("compat evaluation", "split_ranks=True"),
        ("compat own files", "different files"),
    ],
)
def test_what_could_lose_or_repeat_records_is_refused(seen, case, remedy):
    assert remedy in seen[case][1]

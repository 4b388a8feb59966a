"""Our Trainer on two ranks under torchrun, and resumed on one."""

from collections import Counter

import numpy as np
import pytest
from scripts.launching import launch, reports

transformers = pytest.importorskip("transformers")
from trainer_support import ALL, flat, write_numbers  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainer")
    write_numbers(folder / "plain" / "data")
    write_numbers(folder / "gzip" / "data", compression="gzip", max_shard_bytes=1000)
    launch("trainer_ranks.py", "first", folder=folder, ranks=2)
    launch("trainer_ranks.py", "second", folder=folder, ranks=0)
    return reports(folder)


def batches_before_the_checkpoint(outcomes, name):
    return len(outcomes[f"whole {name}"][0]["batches"]) - len(outcomes[f"resumed {name}"][0]["batches"])


@pytest.mark.parametrize("name", ["plain", "map-style", "gzip", "accumulated", "buckets"])
def test_each_epoch_holds_each_record_once_in_a_new_order(outcomes, name):
    first, second = (rank["batches"] for rank in outcomes[f"whole {name}"])
    assert len(first) == len(second) and len(first) % 3 == 0
    each = len(first) // 3
    epochs = [flat(first[at : at + each] + second[at : at + each]) for at in range(0, len(first), each)]
    assert [sorted(epoch) for epoch in epochs] == [ALL] * 3 and epochs[0] != epochs[1] != epochs[2]
    assert outcomes[f"whole {name}"][0]["steps"] == 3 * -(-each // (3 if name == "accumulated" else 1))


@pytest.mark.parametrize(
    "name", ["plain", "map-style", "gzip", "accumulated", "buckets", "by steps", "endless", "filtered"]
)
def test_a_resumed_run_equals_an_unbroken_one(outcomes, name):
    done = batches_before_the_checkpoint(outcomes, name)
    assert done == (19 if name == "accumulated" else 17)
    for whole, resumed in zip(outcomes[f"whole {name}"], outcomes[f"resumed {name}"]):
        assert resumed == {**whole, "batches": whole["batches"][done:]}


@pytest.mark.parametrize("name", ["plain", "map-style", "gzip", "accumulated", "buckets"])
def test_a_later_epoch_resumes_on_another_number_of_ranks(outcomes, name):
    done, (alone,) = batches_before_the_checkpoint(outcomes, name), outcomes[f"elsewhere {name}"]
    before = [number for rank in outcomes[f"whole {name}"] for number in flat(rank["batches"][:done])]
    assert Counter(before + flat(alone["batches"])) == dict.fromkeys(ALL, 3)
    assert sorted(flat(alone["batches"])[-101:]) == ALL and alone["steps"] == alone["of"]


@pytest.mark.parametrize("name", ["by steps", "endless"])
def test_max_steps_holds_on_another_number_of_ranks(outcomes, name):
    (alone,) = outcomes[f"elsewhere {name}"]
    before = [number for rank in outcomes[f"whole {name}"] for number in flat(rank["batches"][:17])]
    assert alone["steps"] == 30 and len(alone["batches"]) == 13
    assert set(Counter(before + flat(alone["batches"])).values()) == {1, 2}


def test_a_filtered_dataset_goes_on_through_its_passes_and_resumes_only_on_its_ranks(outcomes):
    seen = [number for rank in outcomes["whole filtered"] for number in flat(rank["batches"])]
    assert set(seen) == {n for n in ALL if n % 3} and outcomes["whole filtered"][0]["steps"] == 30
    assert "resumes only on the same layout" in outcomes["elsewhere filtered"][0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, ALL) for name in ("plain", "workers", "gzip", "buckets", "whole on each rank")],
        ("filtered", [n for n in ALL if n % 3]),
        ("one sample", [100]),
    ],
)
def test_evaluation_counts_each_sample_once_and_keeps_their_order(outcomes, name, expected):
    for rank in outcomes[f"evaluated {name}"]:
        assert rank["eval_ids"] == rank["predictions"] == expected
        assert rank["eval_loss"] == pytest.approx(np.mean(expected))

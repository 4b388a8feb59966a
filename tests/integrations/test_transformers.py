"""Our Trainer in one process, against the real transformers and accelerate."""

import subprocess
import sys
from collections import Counter

import pytest
from torch.utils.data import Subset

import torch_tfrecord as ttr

transformers = pytest.importorskip("transformers")
import trainer_support  # noqa: E402
from scripts.trainer_ranks import FEATURES, Echo, labelled  # noqa: E402
from trainer_support import ALL, trained  # noqa: E402

from torch_tfrecord.transformers import Trainer, TrainerMixin  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")]
arguments = trainer_support.arguments
numbers = trainer_support.numbers


def test_the_shuffle_comes_from_the_seed_unless_the_dataset_has_one(numbers, arguments):
    def order(dataset, **options):
        return trained(dataset, arguments(num_train_epochs=1, save_strategy="no", **options))

    dataset = ttr.TFRecordDataset(numbers, FEATURES)
    assert order(dataset, seed=1) == order(dataset, seed=2, data_seed=1) != order(dataset, seed=2)
    assert order(dataset.shuffle(seed=5), seed=1) == order(dataset.shuffle(seed=5), seed=2)
    assert order(dataset, train_sampling_strategy="sequential") == order(dataset.batch(7)) == ALL
    assert sorted(order(Subset(ttr.TFRecordMapDataset(numbers, FEATURES), range(9)))) == ALL[:9]


def test_other_datasets_train_as_under_the_stock_trainer(arguments):
    samples, settings = [{"id": n} for n in range(20)], arguments(save_strategy="no")
    assert trained(samples, settings) == trained(samples, settings, transformers.Trainer)


def test_a_resume_reads_nothing_again_and_takes_another_batch_size(numbers, arguments):
    read = []
    dataset = ttr.TFRecordDataset(numbers, FEATURES).map(lambda sample: read.append(0) or sample)
    before = trained(dataset, arguments(num_train_epochs=2, max_steps=40, save_steps=40))
    read.clear()
    after = trained(dataset, arguments(num_train_epochs=2, per_device_train_batch_size=7), checkpoint=True)
    assert Counter(before + after) == dict.fromkeys(ALL, 2) and len(read) == len(after) == 45


def test_a_mixture_can_change_at_a_checkpoint(numbers, arguments):
    def mixture(weights):
        dataset = ttr.TFRecordDataset(numbers, FEATURES)
        return ttr.mix([dataset.take(50).shuffle(seed=0), dataset.skip(50).shuffle(seed=0)], weights).repeat()

    before = trained(mixture([3, 1]), arguments(max_steps=5, save_steps=5))
    with pytest.raises(ValueError, match="strict=False"):
        trained(mixture([1, 3]), arguments(max_steps=10), checkpoint=True)
    after = trained(mixture([1, 3]), arguments(max_steps=10), checkpoint=True, strict=False)
    assert len(set(before + after)) == 40 and sum(n >= 50 for n in after) > 10


def test_the_sources_of_a_mixture_get_a_shuffle(numbers, arguments):
    dataset = ttr.TFRecordDataset(numbers, FEATURES)
    seen = trained(ttr.mix([dataset.take(50), dataset.skip(50)], [1, 1]), arguments(max_steps=6))
    first = [n for n in seen if n < 50]
    assert len(set(seen)) == 24 and first != sorted(first)


def test_a_stock_checkpoint_needs_ignore_data_skip(numbers, arguments):
    dataset = ttr.TFRecordMapDataset(numbers, FEATURES).map(labelled)
    trained(dataset, arguments(max_steps=3, save_steps=3), transformers.Trainer)
    with pytest.raises(ValueError, match="ignore_data_skip=True"):
        trained(dataset, arguments(max_steps=5), checkpoint=True)
    assert len(trained(dataset, arguments(max_steps=5, ignore_data_skip=True), checkpoint=True)) == 8


def test_metrics_by_batch_are_told_of_the_last_one(numbers, arguments):
    calls = []

    def count(results, compute_result):
        calls.append((len(results.label_ids), compute_result))
        return {"samples": sum(size for size, _ in calls)}

    settings = arguments(batch_eval_metrics=True, per_device_eval_batch_size=50)
    parts = {"all": ttr.TFRecordDataset(numbers, FEATURES).map(labelled)}
    assert (
        Trainer(Echo(), settings, eval_dataset=parts, compute_metrics=count).evaluate()["eval_all_samples"]
        == 101
    )
    assert calls == [(50, False), (50, False), (1, True)]


@pytest.mark.parametrize(
    ("change", "options", "collator", "remedy"),
    [
        (lambda dataset: dataset.repeat(), {}, None, "pass max_steps"),
        (lambda dataset: dataset, {"train_sampling_strategy": "group_by_length"}, None, "batch_by_length"),
        (lambda dataset: dataset.batch(4), {}, list, "pass it to batch"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_once(numbers, arguments, change, options, collator, remedy):
    with pytest.raises(ValueError, match=remedy):
        Trainer(Echo(), arguments(**options), collator, change(ttr.TFRecordDataset(numbers, FEATURES)))


def test_a_subclass_with_a_sampler_of_its_own_is_refused(numbers, arguments):
    class Repeating(transformers.Trainer):
        def _get_train_sampler(self, dataset=None):
            return [0, 0, 1, 1]

    with pytest.raises(TypeError, match=r"bypass Repeating\._get_train_sampler"):
        type("Both", (TrainerMixin, Repeating), {})(Echo(), arguments(), None, ttr.TFRecordDataset(numbers))


def test_a_version_that_does_not_fit_fails_loudly(arguments, monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "get_resumed_dataloader")
    with pytest.raises(RuntimeError, match="does not fit this version of transformers"):
        Trainer(Echo(), arguments())


def test_importing_the_package_imports_no_framework():
    code = (
        "import sys, torch_tfrecord as ttr; ttr.Loader; print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded and not {"transformers", "accelerate", "trl", "lightning"} & set(loaded)

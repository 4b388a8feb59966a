"""The stock Trainer gives the right data, or a refusal that names ours."""

import pytest
from torch.utils.data import IterableDataset

import torch_tfrecord as ttr

transformers = pytest.importorskip("transformers")
import trainer_support  # noqa: E402
from scripts.trainer_ranks import FEATURES, Echo, labelled  # noqa: E402
from trainer_support import ALL, llama, loss_alone, packs_of, trained  # noqa: E402

from torch_tfrecord.transformers import CollateCausalLM  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")]
arguments = trainer_support.arguments
documents = trainer_support.documents
numbers = trainer_support.numbers


OURS = r"torch_tfrecord\.transformers\.Trainer"


class Wrapper(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        yield from self.dataset


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Wrapper])
def test_the_stock_trainer_resumes_an_iterable_only_in_its_first_epoch(numbers, arguments, tmp_path, wrap):
    def run(step=None):
        dataset = wrap(ttr.TFRecordDataset(numbers, FEATURES).shuffle(seed=0))
        checkpoint = step and str(tmp_path / "out" / f"checkpoint-{step}")
        return trained(dataset, arguments(max_steps=40, save_steps=15), transformers.Trainer, checkpoint)

    assert run()[60:] == run(15)
    with pytest.raises(ValueError, match=OURS):
        run(30)


def test_the_stock_trainer_gets_new_draws_after_a_resume(numbers, arguments, tmp_path):
    def run(checkpoint=None):
        dataset = ttr.TFRecordMapDataset(numbers).map(lambda _, rng: {"id": rng.integers(2**60)}, rng=True)
        return trained(
            dataset, arguments(num_train_epochs=2, save_steps=30), transformers.Trainer, checkpoint
        )

    assert not set(run()[:117]) & set(run(str(tmp_path / "out" / "checkpoint-30")))


def test_the_stock_trainer_refuses_batches_unless_the_collator_is_the_users(numbers, arguments):
    batches = ttr.TFRecordDataset(numbers, FEATURES).map(labelled).batch(10)
    with pytest.raises(ValueError, match=OURS):
        trained(batches, arguments(), transformers.Trainer)
    settings = arguments(num_train_epochs=1, per_device_train_batch_size=1, save_strategy="no")
    assert trained(batches, settings, transformers.Trainer, data_collator=lambda one: one[0]) == ALL


def test_the_stock_trainer_refuses_to_predict_out_of_order(numbers, arguments):
    trainer = transformers.Trainer(Echo(), arguments(dataloader_num_workers=2))
    with pytest.raises(ValueError, match=OURS):
        trainer.predict(ttr.TFRecordDataset(numbers, FEATURES))
    assert trainer.predict(ttr.TFRecordMapDataset(numbers, FEATURES)).predictions[1].tolist() == ALL


def test_the_stock_trainer_takes_packs_only_with_their_positions(documents, arguments):
    def loss(packs, collator=None, **options):
        settings = arguments(per_device_eval_batch_size=64, **options)
        return transformers.Trainer(llama(), settings, collator).evaluate(packs)["eval_loss"]

    packs = packs_of(documents)
    for wrong in packs, packs.map(dict), packs.shuffle(seed=0):
        with pytest.raises(ValueError, match=OURS):
            loss(wrong)
    assert loss(packs, CollateCausalLM(), remove_unused_columns=False) == loss_alone(llama(), documents)
    with_positions = packs.map(lambda pack: pack | {"position_ids": pack["input_ids_positions"]})
    assert loss(with_positions) == loss_alone(llama(), documents)

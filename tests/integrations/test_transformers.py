"""Our Trainer and the stock one, against the real transformers, accelerate and trl."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from scripts.launching import launch, reports
from torch.utils.data import IterableDataset, Subset

import torch_tfrecord as ttr

transformers = pytest.importorskip("transformers")
from scripts.trainer_ranks import FEATURES, QUIET, Echo, labelled  # noqa: E402

from torch_tfrecord.transformers import CollateCausalLM, Trainer, TrainerMixin  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")]
ALL = list(range(101))
TOKENS = {"input_ids": ttr.VarLenFeature("int64"), "labels": ttr.VarLenFeature("int64")}
SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}


def write_numbers(path, **options):
    records = [{"id": n, "tokens": [1] * (n * 7 % 9 + 1)} for n in ALL]
    return ttr.write_dataset(records, path, FEATURES, **options)


@pytest.fixture
def numbers(tmp_path):
    return write_numbers(tmp_path / "numbers")


@pytest.fixture
def arguments(tmp_path):
    def make(kind=transformers.TrainingArguments, **options):
        return kind(str(tmp_path / "out"), **{**QUIET, "per_device_train_batch_size": 4, **options})

    return make


def flat(batches):
    return [number for batch in batches for number in batch]


# Two ranks, and then one.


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


# One process.


def trained(dataset, arguments, kind=Trainer, checkpoint=None, **options):
    kind(model := Echo(), arguments, train_dataset=dataset, **options).train(checkpoint)
    return flat(model.seen)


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


# Packs in a real model.


@pytest.fixture
def documents(tmp_path):
    rng = np.random.default_rng(0)
    rows = [rng.integers(3, 50, rng.integers(3, 15)) for _ in range(23)]
    records = [{"input_ids": row, "labels": np.where(np.arange(len(row)) < 2, -100, row)} for row in rows]
    return ttr.TFRecordMapDataset(ttr.write_dataset(records, tmp_path / "chat", TOKENS), TOKENS)


def packs_of(documents):
    return documents.pack({"input_ids": 32, "labels": 32}, first={"labels": -100})


def llama(attention="sdpa"):
    torch.manual_seed(0)
    sizes = {**SIZES, "num_attention_heads": 2, "initializer_range": 0.5, "attn_implementation": attention}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()


@torch.no_grad()
def loss_alone(model, documents):
    counts = [len(each["labels"]) - 2 for each in documents]
    losses = [model(**{name: value[None] for name, value in each.items()}).loss.item() for each in documents]
    return pytest.approx(np.average(losses, weights=counts), abs=1e-5)


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_loss_on_packs_is_that_of_the_documents_one_at_a_time(documents, attention, flatten):
    model = llama(attention)
    (batch,) = ttr.Loader(packs_of(documents), 64, collate_fn=CollateCausalLM(flatten))
    assert model(**batch).loss.item() == loss_alone(model, documents)
    assert "attention_mask" not in batch and batch["use_cache"] is False
    if flatten:
        lengths = batch["cu_seq_lens_q"].diff().tolist()
        assert sorted(lengths) == sorted(documents.lengths("input_ids")) and batch["max_length_q"] == max(
            lengths
        )


@pytest.mark.parametrize(
    "collator", [None, transformers.default_data_collator, CollateCausalLM(flatten=True)]
)
def test_our_trainer_keeps_documents_apart(documents, arguments, collator):
    trainer = Trainer(model := llama(), arguments(per_device_eval_batch_size=64), collator)
    assert trainer.evaluate(packs_of(documents))["eval_loss"] == loss_alone(model, documents)


def test_a_model_that_ignores_the_positions_is_refused_unless_the_packs_drop_them(documents, arguments):
    config = transformers.BloomConfig(
        vocab_size=50, hidden_size=16, n_layer=1, n_head=2, initializer_range=0.5
    )
    model = transformers.BloomForCausalLM(config)
    with pytest.raises(ValueError, match="see each other"):
        Trainer(model, arguments()).evaluate(packs_of(documents))
    joined = packs_of(documents).map(lambda pack: {name: pack[name] for name in TOKENS})
    assert Trainer(model, arguments()).evaluate(joined)["eval_loss"] > 0


def test_a_collator_that_drops_the_positions_is_refused(documents, arguments):
    def stack(packs):
        return {name: torch.stack([pack[name] for pack in packs]) for name in TOKENS}

    with pytest.raises(ValueError, match="leave out data_collator"):
        Trainer(llama(), arguments(), stack).evaluate(packs_of(documents))


# TRL.


@pytest.fixture
def fine_tuner(arguments):
    trl, tokenizers = pytest.importorskip("trl"), pytest.importorskip("tokenizers")
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(50)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), eos_token="w1"
    )

    class FineTuner(TrainerMixin, trl.SFTTrainer):
        pass

    def make(dataset, formatting_func=None, **options):
        options = {"bf16": False, "per_device_eval_batch_size": 64, "save_steps": 3, **options}
        settings = arguments(trl.SFTConfig, **options)
        return FineTuner(
            llama(),
            settings,
            train_dataset=dataset,
            processing_class=tokenizer,
            formatting_func=formatting_func,
        )

    return make


@pytest.mark.parametrize("form", ["packs", "packing", "padding-free", "documents", "padded batches"])
def test_trl_gets_the_loss_of_the_documents_and_trains(documents, fine_tuner, form):
    padded = {"input_ids": ttr.VarLenFeature("int64", pad=ttr.Pad(0, mask="attention_mask"))}
    padded["labels"] = ttr.VarLenFeature("int64", pad=0)
    dataset, options = {
        "packs": (packs_of(documents), {}),
        "packing": (packs_of(documents), {"packing": True, "max_length": 32}),
        "padding-free": (packs_of(documents), {"padding_free": True}),
        "documents": (documents, {}),
        "padded batches": (documents.with_features(padded).batch(64), {}),
    }[form]
    trainer = fine_tuner(dataset, learning_rate=0.01, **options)
    before = trainer.evaluate(dataset)["eval_loss"]
    assert before == loss_alone(llama(), documents)
    trainer.train()
    assert trainer.evaluate(dataset)["eval_loss"] < before


def test_trl_resumes_to_the_same_weights(documents, fine_tuner, tmp_path):
    whole, resumed = fine_tuner(packs_of(documents)), fine_tuner(packs_of(documents))
    whole.train()
    resumed.train(str(tmp_path / "out" / "checkpoint-3"))
    assert whole.state.global_step > 3
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "options", "remedy"),
    [
        (lambda dataset: dataset, {"packing": True}, r"dataset\.pack"),
        (packs_of, {"max_length": 16}, "max_length=None"),
        (lambda dataset: dataset, {"max_length": 8}, "max_length=None"),
        (packs_of, {"pad_to_multiple_of": 64}, "pad_to_multiple_of"),
        (packs_of, {"completion_only_loss": True}, "-100 over the prompt"),
        (packs_of, {"formatting_func": str}, "formatting_func"),
        (lambda dataset: dataset.map(lambda each: {"text": "w3"}), {}, "tokenise first"),
        (
            lambda d: d.map(lambda each: dict.fromkeys(["input_ids", "completion_mask"], each["labels"])),
            {},
            "mask",
        ),
    ],
)
def test_an_argument_of_trl_that_would_have_no_effect_is_refused(
    documents, fine_tuner, change, options, remedy
):
    with pytest.raises(ValueError, match=remedy):
        fine_tuner(change(documents), **options).train()


# The stock Trainer.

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

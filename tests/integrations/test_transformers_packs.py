"""Packs in a real model, under our Trainer and TRL's."""

import pytest
import torch

import torch_tfrecord as ttr

transformers = pytest.importorskip("transformers")
import trainer_support  # noqa: E402
from trainer_support import TOKENS, llama, loss_alone, packs_of  # noqa: E402

from torch_tfrecord.transformers import CollateCausalLM, Trainer, TrainerMixin  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::torch_tfrecord.TFRecordWarning")]
arguments = trainer_support.arguments
documents = trainer_support.documents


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

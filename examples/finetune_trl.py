"""Supervised fine-tuning on packs with TRL, stopped at a checkpoint and resumed.

python examples/finetune_trl.py

It needs `trl`. The model and the data are tiny, and made here: the answer repeats the prompt's last word.
"""

import tempfile

import numpy as np
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

import torch_tfrecord as ttr
from torch_tfrecord.transformers import TrainerMixin

WORDS, ANSWER, END, IGNORED = 16, 0, 1, -100
FEATURES = {"input_ids": ttr.VarLenFeature("int64"), "labels": ttr.VarLenFeature("int64")}


class FineTuner(TrainerMixin, SFTTrainer):
    pass


def conversation(rng):
    prompt = [*rng.integers(2, WORDS, rng.integers(1, 6)).tolist(), ANSWER]
    answer = [prompt[-2], END]
    return {"input_ids": prompt + answer, "labels": [IGNORED] * len(prompt) + answer}


def fine_tuner(folder, train, validation):
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = {"num_train_epochs": 2, "learning_rate": 0.02, "save_steps": 20, "logging_strategy": "no"}
    return FineTuner(
        LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, **sizes)),
        SFTConfig(folder, bf16=False, report_to="none", disable_tqdm=True, **settings),
        train_dataset=train,
        eval_dataset=validation,
        processing_class=PreTrainedTokenizerFast(tokenizer_object=words, eos_token=f"w{END}"),
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        records = map(conversation, np.random.default_rng(0).spawn(1500))
        documents = ttr.TFRecordDataset(ttr.write_dataset(records, f"{scratch}/chat", FEATURES), FEATURES)
        train, validation = (
            part.pack(dict.fromkeys(FEATURES, 64), first={"labels": IGNORED})
            for part in documents.split([0.9, 0.1])
        )
        trainer = fine_tuner(f"{scratch}/run", train, validation)
        before = trainer.evaluate()["eval_loss"]
        trainer.train()

        resumed = fine_tuner(f"{scratch}/run", train, validation)
        resumed.train(resume_from_checkpoint=f"{scratch}/run/checkpoint-20")
        losses = trainer.evaluate()["eval_loss"], resumed.evaluate()["eval_loss"]
        print(f"validation loss {before:.4f} before, {losses[0]:.4f} after, {losses[1]:.4f} resumed")


if __name__ == "__main__":
    main()

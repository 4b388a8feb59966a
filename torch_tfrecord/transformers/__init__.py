"""Hugging Face's `Trainer` on our `Loader`. It needs the `transformers` extra."""

from ._causal_lm import CollateCausalLM
from ._trainer import Trainer, TrainerMixin

__all__ = ["CollateCausalLM", "Trainer", "TrainerMixin"]

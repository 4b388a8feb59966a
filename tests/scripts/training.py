"""A Lightning model that notes which records it is given."""

import lightning
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, Callback


class Model(lightning.LightningModule):
    def __init__(self, schedules=False):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3, 1)
        self.schedules = schedules
        self.seen = {"train": [], "val": [], "test": []}
        """For each stage, `[epoch, ids]` of each batch."""

    def forward(self, ids):
        return self.layer(torch.stack([ids.sin(), ids.cos(), ids / 100], 1))

    def note(self, stage, batch):
        self.seen[stage].append([self.current_epoch, batch["id"].tolist()])
        return (self(batch["id"]).squeeze(1) - batch["id"] % 3).square().mean()

    def training_step(self, batch):
        return self.note("train", batch)

    def validation_step(self, batch):
        self.log("loss", self.note("val", batch), batch_size=len(batch["id"]), sync_dist=True)

    def test_step(self, batch):
        self.note("test", batch)

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)
        if self.schedules:
            assert self.trainer.estimated_stepping_batches
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    def weights(self):
        return torch.nn.utils.parameters_to_vector(self.parameters()).tolist()


class SaveAll(Callback):
    """Saves wherever `ModelCheckpoint` can, and notes how many batches came before each checkpoint."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, trainer, model, place):
        path = f"{self.folder}/{trainer.global_step}-{place}.ckpt"
        trainer.save_checkpoint(path)
        self.saved.append((len(model.seen["train"]), path))

    def on_train_batch_end(self, trainer, model, *_):
        self.save(trainer, model, "batch")

    def on_validation_end(self, trainer, model):
        self.save(trainer, model, "validation")

    def on_train_epoch_end(self, trainer, model):
        self.save(trainer, model, "epoch")


class Writer(BasePredictionWriter):
    def __init__(self):
        super().__init__("batch_and_epoch")
        self.by_batch, self.by_epoch = [], []

    def write_on_batch_end(self, trainer, model, prediction, *_):
        self.by_batch += prediction

    def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
        self.by_epoch += [number for batch in predictions for number in batch]


def make_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"accelerator": "cpu", "enable_checkpointing": False, "num_sanity_val_steps": 0}
    return lightning.Trainer(callbacks=list(callbacks), **(quiet | defaults | options))


def ids_in(batches, epoch=None):
    return [number for own, ids in batches if epoch in (None, own) for number in ids]

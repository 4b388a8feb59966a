"""All that knows another framework: torch.distributed, XLA, Lightning and Accelerate."""

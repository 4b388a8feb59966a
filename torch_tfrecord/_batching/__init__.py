"""From columns to tensors, as samples or as batches."""

"""What users hold: the datasets with their verbs, `Loader` and `write_dataset`."""

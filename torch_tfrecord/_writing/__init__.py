"""A user's values to checked records in published files. No torch."""

"""A pipeline as plain data, and how each verb changes it."""

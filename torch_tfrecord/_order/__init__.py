"""Integers only: which record goes to which reader at which step. No files and no torch."""

"""Encoded images and sound, to arrays and back. No torch."""

"""Bytes to checked payloads. A `Format` says what a file is, and opens it as a `Container`. No torch."""

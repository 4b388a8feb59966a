"""Between payloads and NumPy columns: specs, parsing, inference and encoding. No torch."""

"""Record ids to columns. For files, a container gives the payloads and a decoder makes columns of them."""

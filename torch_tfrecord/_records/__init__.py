"""From files to checked payloads: paths, framing, compression and indexes. No torch."""

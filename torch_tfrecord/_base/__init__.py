"""Plumbing that every layer uses: threads, buffers, limits, faults and pickles."""

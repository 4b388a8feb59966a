"""The sources, and the pipeline that is written once above all of them."""

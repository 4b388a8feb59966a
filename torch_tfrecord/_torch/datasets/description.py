"""What a sample looks like, for a dataset's `repr`."""

from typing import Any

from ..._batching.trees import map_leaves
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import AsTuple, FlatMap, Map, WithIds


class _Text(str):
    def __repr__(self) -> str:
        return self


def describe(plan: Plan) -> Any:
    """Of a sample, as far as the first `map`."""
    source = plan.source
    if source.schema is not None:
        description = map_leaves(_Text, source.schema)
    else:
        parts = ", ".join(repr(describe(part)) for part in source.parts)
        description = _Text(f"{type(source).__name__.lower()} of {parts}" if parts else "samples")
    for step in plan.stages:
        if not isinstance(step, AsTuple | WithIds) or isinstance(description, _Text):
            if isinstance(step, Map | FlatMap):
                return _Text(f"{type(step).__name__.lower()} of {description!r}")
            continue
        description = step(description, _Text("id"))
    return description

"""A dataset's fields, files and stages in words, for its `repr` and for a notebook."""

import re
from collections.abc import Iterator
from html import escape

from ..._base.faults import printable
from ..._batching.trees import leaf_paths, map_leaves
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import AsTuple, Batching, FlatMap, Map, Rearranging
from ..._order.stages import FullShuffle, Part, Pick, Ranges, WindowShuffle

_MOST_FIELDS = 100
_VERBS = {
    "Mixture": "mix",
    "Concatenation": "concatenate",
    "Packs": "pack",
    "AddedColumns": "with_columns",
    "BufferShuffle": "shuffle",
    "Batching": "batch",
}


class _Text(str):
    def __repr__(self) -> str:
        return self


def as_text(name: str, plan: Plan) -> str:
    shown = [repr(sample_of(plan)), f"num_records={plan.num_records}"]
    shown += [f"batch_size={plan.batching.size}"] if plan.batching else []
    shown += [f"{label}={text}" for label, text in _origin(plan).items() if text]
    return printable(f"{name}({', '.join(shown)})")


def as_html(name: str, plan: Plan) -> str:
    count = "unknown" if plan.num_records is None else f"{plan.num_records:,}"
    rows = [(label, text) for label, text in {"records": count, **_origin(plan)}.items() if text]
    fields = [("/".join(map(str, path)) or "sample", leaf) for path, leaf in leaf_paths(sample_of(plan))]
    if len(fields) > _MOST_FIELDS:
        fields[_MOST_FIELDS:] = [("...", f"{len(fields) - _MOST_FIELDS:,} more")]

    def row(tag: str, *cells: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(printable(cell))}</{tag}>' for cell in cells)}</tr>"

    lines = [row("th", name, ""), *(row("td", *each) for each in rows), row("th", "Field", "Type")]
    return f"<table>{''.join(lines + [row('td', *each) for each in fields])}</table>"


def sample_of(plan: Plan) -> object:
    """Its structure with a text for each value, as far as the first `map`."""
    source = plan.source
    if source.schema is not None:
        sample = map_leaves(_Text, source.schema)
    else:
        parts = ", ".join(repr(sample_of(part)) for part in source.parts)
        sample = _Text(f"{_verb(source)} of {parts}" if parts else "samples")
    for step in plan.stages:
        if isinstance(step, Map | FlatMap):
            return _Text(f"{_verb(step)} of {sample!r}")
        if isinstance(step, Rearranging) and not isinstance(sample, _Text):
            sample = step(sample, _Text("id"))
    return sample


def _origin(plan: Plan) -> dict[str, str]:
    files = list(dict.fromkeys(_files(plan)))
    more = f" and {len(files) - 1:,} more" if files[1:] else ""
    return {"files": f"{files[0]!r}{more}" if files else "", "stages": ".".join(_calls(plan))}


def _files(plan: Plan) -> Iterator[str]:
    yield from plan.source.attributes.get("files") or (
        name for part in plan.source.parts for name in _files(part)
    )


def _calls(plan: Plan) -> Iterator[str]:
    """The verbs that give this plan, with their main arguments. Some are named for what they amount to."""
    source, extent = plan.source, plan.extent
    if source.parts and _verb(source) not in ("mix", "concatenate"):
        yield from (*_calls(source.parts[0]), f"{_verb(source)}()")
    elif source.parts:
        yield f"{_verb(source)}({len(source.parts)} datasets)"
    for each in plan.order.stages:
        if isinstance(each, FullShuffle | WindowShuffle):
            arguments = [str(plan.buffer_size)] * bool(plan.buffer_size) + [
                f"seed={each.seed}"
            ] * plan.is_seeded
            yield f"shuffle({', '.join(arguments)})"
        elif isinstance(each, Ranges | Pick | Part):
            yield f"{'split' if isinstance(each, Part) else 'select'}({each.size:,} records)"
    yield from _repeated(extent.passes, extent.limit)
    for stage in plan.stages:
        if isinstance(stage, Batching) and stage.batches:
            yield "batch_by_length()"
        elif isinstance(stage, AsTuple):
            yield f"as_tuple({', '.join(map(repr, stage.names))})"
        else:
            function = getattr(getattr(stage, "function", None), "__name__", None)
            argument = function or getattr(stage, "size", None) or getattr(stage, "times", None)
            yield f"{_verb(stage)}({argument or ''})"
        if stage is plan.batching:
            yield from _repeated(extent.rounds, extent.last_limit)
    if plan.shard:
        yield "shard()" if plan.shard.is_automatic else f"shard({plan.shard.rank}, {plan.shard.world_size})"


def _repeated(times: int | None, limit: int | None) -> Iterator[str]:
    yield from [f"repeat({'' if times is None else times})"] * (times != 1) + ["take()"] * (limit is not None)


def _verb(part: object) -> str:
    name = type(part).__name__
    return _VERBS.get(name) or re.sub("(?<=.)([A-Z])", r"_\1", name).lower()

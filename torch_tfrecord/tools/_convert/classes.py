"""Gives each class of a folder of images one number in all the splits of its dataset.

The splits are converted one by one, and one of them may lack a class. So the numbers go on from those of
the splits that lie beside the source, and of those that were converted to the destination's folder.
"""

from collections.abc import Collection, Iterable, Sequence

Numbers = dict[str, int]


def class_numbers(
    own: Collection[str],
    label_names: Sequence[str],
    earlier_splits: Iterable[Collection[str]],
    converted: dict[str, Numbers],
) -> Numbers:
    """The numbers of these classes, and of the others that the dataset is known to have.

    `converted` has those of each other conversion in the destination's folder, by its name.
    """
    if label_names and not (set(own).isdisjoint(label_names) and _as_numbers(own)):
        if unknown := sorted(set(own) - set(label_names)):
            raise ValueError(f"the label names lack the folders {unknown}")
        numbers = {name: number for number, name in enumerate(label_names)}
    else:
        numbers = {}
        for classes in [*(each for each in earlier_splits if _is_same_dataset(own, each)), own]:
            numbers = _extended(numbers, classes)
    taken: Numbers = {}
    for name, theirs in converted.items():
        if _is_same_dataset(own, theirs):
            if not _agree(theirs, numbers if label_names else taken):
                raise ValueError(
                    f"{name} numbers these classes otherwise; convert every split with the same "
                    "label_names=, or this one to another folder"
                )
            taken |= theirs
    return taken | numbers if _agree(taken, numbers) else _extended(taken, own)


def _is_same_dataset(first: Collection[str], second: Collection[str]) -> bool:
    """Two datasets may share a class or two. Splits share most of the smaller one's."""
    shared = len(set(first) & set(second))
    return shared > 0 and 2 * shared >= min(len(first), len(second))


def _agree(first: Numbers, second: Numbers) -> bool:
    pairs = {*first.items(), *second.items()}
    return len(pairs) == len({name for name, _ in pairs}) == len({number for _, number in pairs})


def _extended(numbers: Numbers, classes: Collection[str]) -> Numbers:
    """New classes follow in sorted order. Where every name is a number, that number is the label."""
    named = _as_numbers({*numbers, *classes})
    if named and _agree(numbers, named):
        return named
    new = sorted(set(classes) - numbers.keys())
    return numbers | {name: number for number, name in enumerate(new, max(numbers.values(), default=-1) + 1)}


def _as_numbers(names: Collection[str]) -> Numbers:
    numbers = {
        name: int(name) for name in sorted(names) if name.isascii() and name.isdigit() and len(name) < 7
    }
    return numbers if len(set(numbers.values())) == len(names) else {}

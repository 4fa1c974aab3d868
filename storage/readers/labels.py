"""What a data set's labels say only when they are seen together: which are one class, and which are none."""

from collections import Counter
from collections.abc import Callable, Collection

from spanwise.storage.readers.formats.options import MinusOne
from spanwise.storage.readers.formats.values import as_number

# What R, NumPy, pandas and Excel write for a missing value.
_MISSING = ("NA", "nan", "NaN", "<NA>", "#N/A")


def usual_spellings(labels: Counter[str], warn: Callable[[str], None]) -> dict[str, str]:
    """Return the commonest spelling of each label that is another's but for its case. `A` and `a` stay apart."""
    usual: dict[str, str] = {}
    for label in sorted(labels, key=lambda label: (labels[label], label), reverse=True):
        usual.setdefault(label.casefold(), label)
    changed = {
        label: usual[label.casefold()] for label in labels if len(label) > 2 and usual[label.casefold()] != label
    }
    if changed:
        listed = ", ".join(f"{label!r} as {spelling!r}" for label, spelling in [*changed.items()][:5])
        warn(f"labels that differ only in their case are read as one: {listed}.")
    return changed


def warn_of_missing(labels: Counter[str], warn: Callable[[str], None]) -> None:
    """Warn of each class that is spelled like a missing value. It stays a class, since `NA` may be North America."""
    for label in filter(labels.__contains__, _MISSING):
        warn(f"{label} is read as a class. If it marks a record that has no label, delete those records.")


def minus_one_is_missing(
    labels: Collection[str],
    stated: MinusOne,
    warn: Callable[[str], None],
    *,
    is_scale: bool = False,
    fills_split: bool = False,
) -> bool:
    """Return whether -1, among a column's distinct `labels`, marks a record that has no label.

    It is a label beside other negative numbers, and beside 1 alone. Beside 0 and 1, or on a scale of whole numbers,
    it could be either, unless it `fills_split`: those are labels that are kept secret.
    """
    numbers = {as_number(label) for label in labels}
    if stated != "auto" or -1 not in numbers:
        return stated == "unlabelled"
    others = numbers - {-1}
    if others == {1} or any(number is not None and number < 0 for number in others):
        return False
    is_whole_scale = is_scale and 0 in others and not any(number and number % 1 for number in others)
    if not fills_split and (others in ({0}, {0, 1}) or is_whole_scale):
        warn("-1 is read as a label. If it marks a record that has none, pass --minus-one unlabelled.")
        return False
    warn("-1 is read as no label, and its records are left out. If it is a label, pass --minus-one label.")
    return True

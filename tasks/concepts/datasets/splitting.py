"""Making the splits that a data set lacks."""

from collections import Counter
from collections.abc import Mapping, Sequence

from spanwise.storage.keys import content_key
from spanwise.storage.readers.concepts.sample import SPLITS, Sample, Split
from spanwise.tasks.rows import grouped_by

SHARES: dict[Split, float] = {"train": 0.6, "calibration": 0.2, "test": 0.2}


def assign_splits(samples: Sequence[Sample], seed: int) -> list[Split]:
    """Return each sample's split. Those that the files give are kept, and missing ones are cut from the training one.

    Without one, they are cut from the samples in no split, or else from the calibration or the test split.
    """
    given = {sample.split for sample in samples}
    source = next(split for split in (None, *SPLITS) if split in given)
    missing = [split for split in SPLITS if split not in given]
    shares = {split: SHARES[split] for split in SPLITS if split in missing or split == (source or "train")}
    total = sum(shares.values())

    # A copy of a sample whose split is fixed joins it if it can, and otherwise stays out of the splits that are made.
    fixed = {identity(sample): sample.split for sample in samples if sample.split and sample.split != source}
    groups = grouped_by((each for each in samples if each.split == source and identity(each) not in fixed), identity)
    assigned = _stratify(groups, {split: share / total for split, share in shares.items()}, seed)
    return [
        sample.split
        if sample.split and sample.split != source
        else assigned.get(identity(sample)) or source or fixed[identity(sample)]
        for sample in samples
    ]


def identity(sample: Sample) -> str:
    """Return a text that duplicates share: samples that differ only in case and spacing, or have one image file."""
    return " ".join(sample.content.casefold().split())


def _stratify(groups: Mapping[str, Sequence[Sample]], shares: Mapping[Split, float], seed: int) -> dict[str, Split]:
    """Deal out the groups, those with the rarest concept first, each to the split furthest below its share of that.

    After Sechidis et al. 2011. The result does not depend on the order of the samples.
    """
    if len(shares) == 1:
        return dict.fromkeys(groups, *shares)
    names = {key: [name for sample in group for name in ("", *sample.concepts)] for key, group in groups.items()}
    totals = Counter(name for of_group in names.values() for name in of_group)
    rarest = {key: min(of_group, key=lambda name: (totals[name], not name, name)) for key, of_group in names.items()}
    dealt = {split: Counter[str]() for split in shares}
    assigned = {}
    for key in sorted(groups, key=lambda key: (totals[rarest[key]], rarest[key], content_key(seed, key))):
        needs = {split: [dealt[split][name] / share for name in (rarest[key], "")] for split, share in shares.items()}
        assigned[key] = min(needs, key=needs.__getitem__)
        dealt[assigned[key]].update(names[key])
    return assigned

"""From a user's files to subjects: paired, decoded once, and timed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from statistics import fmean
from typing import Any

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.fmri import folders, names
from spanwise.storage.readers.fmri.pairing import Recording, find_masks, pair_by_name, pair_by_table
from spanwise.storage.readers.fmri.spaces import Space
from spanwise.storage.readers.fmri.time_courses import TEXT_SUFFIXES, read_names
from spanwise.storage.readers.fmri.words import WordReading, Words, read_words
from spanwise.storage.readers.formats.contents import describe_file
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.tasks.fmri import responses
from spanwise.tasks.fmri.features import Story
from spanwise.tasks.fmri.plan import Block, Split
from spanwise.tasks.fmri.timing import Timing, agreed_tr
from spanwise.tasks.rows import Row, grouped_by
from spanwise.workflows.encode.checks import is_usable, warn_of_drift
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.encode.tables import STORY_TIMINGS, TimingSummary
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

_EACH = ["each"]
# Of a single run: the fewest volumes in a held-out block, and for each fold of the rest.
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Inputs:
    """One subject's files, checked as far as can be done without decoding a scan."""

    name: str
    repeats: Mapping[str, Sequence[Recording]]  # By story.
    words: Mapping[str, Words]
    tests: Sequence[Sequence[str]]  # The stories that each fit holds out. None are, of a single run.
    masks: Sequence[InputFile]
    atlas: list[InputFile]
    anatomy: list[InputFile]


@dataclass(frozen=True)
class Subject:
    name: str
    stories: Mapping[str, Story]
    responses: Mapping[str, responses.Responses]
    splits: Sequence[Split]
    atlas: list[InputFile]
    anatomy: list[InputFile]
    timing: TimingSummary

    @cached_property
    def space(self) -> Space:
        """Where its voxels are, which is the same in all its stories."""
        return responses.read_space(next(iter(self.responses.values())))


def find_inputs(job: Job, config: EncodeConfig, left_out: Counter[str]) -> list[Inputs]:
    """Return each subject's files, paired with their words."""
    reading = WordReading(**config.word_reading, durations=config.durations)
    read = cache(partial(read_words, reading=reading, left_out=left_out))
    if config.pairs:
        roots = [*filter(None, (config.responses, config.words))]
        recordings = pair_by_table(find_files([config.pairs])[0], roots, config.encoding)
    else:
        scans, texts = (job.find_files([str(path)]) for path in (config.responses, config.words or config.responses))
        recordings = pair_by_name(scans, texts, read, config.encoding)
    by_subject = grouped_by(recordings, lambda each: each.subject)
    wanted = [name if name in by_subject else name.removeprefix("sub-") for name in config.subjects]
    chosen = _known(wanted, list(by_subject), "subject") or list(by_subject)
    stories = sorted({each.story for name in chosen for each in by_subject[name]})
    test = [] if config.test == _EACH else _known(config.test, stories, "story")
    train = _known(config.train, stories, "story")
    left = set(train + test if train else stories) - set(_known(config.exclude, stories, "story"))

    inputs = []
    said = set()
    for name in chosen:
        kept = grouped_by((each for each in by_subject[name] if each.story in left), lambda each: each.story)
        tests = _tests(config, name, list(kept), test)
        used = [recording for repeats in kept.values() for recording in repeats]
        _require_companions(used, config)
        masks = _for_subject(config.mask, name) or find_files([mask.uri for mask in find_masks(used)])
        words = {story: _same_words([read(each.words) for each in repeats]) for story, repeats in kept.items()}
        _require_distinct_test_stories(words, tests)
        job.report_input(InputSummary.of([each.files[0] for each in used], f"the responses of {name}"))
        spoken = sum(len(of_story.texts) for of_story in words.values())
        if (heard := (*dict.fromkeys(each.words for each in used if each.words),)) not in said:
            lasting = any(of_story.durations for of_story in words.values())
            columns = next(iter(words.values())).columns
            job.report_input(
                InputSummary.of(heard, "events that last" if lasting else "words", spoken, None, **columns)
            )
            said.add(heard)
        anatomy = _for_subject(config.anatomy, name) or _anatomy_near(used[0])
        inputs.append(Inputs(name, kept, words, tests, masks, _for_subject(config.atlas, name), anatomy))
    return inputs


def prepare(job: Job, config: EncodeConfig, inputs: Sequence[Inputs]) -> list[Subject]:
    """Decode and clean each subject's scans, and return the subjects with their stories timed and split.

    One of several whose responses are all unusable is left out, with a warning.
    """
    regions = (
        read_names(find_files([config.regions_file])[0], config.encoding) if config.regions_file else config.regions
    )
    masked = {subject.name: subject.masks for subject in inputs if subject.masks}
    masks = dict(zip(masked, job.compute("masks", list(map(_mask_unit, masked.values()))), strict=True))
    units = [
        _response_unit(_cleaning(config, subject, regions), repeats, masks.get(subject.name))
        for subject in inputs
        for repeats in subject.repeats.values()
    ]
    outputs = job.compute("responses", units)
    texts = {recording.words for subject in inputs for recording in chain(*subject.repeats.values())}
    described = [describe_file(file, config.encoding) for file in texts if file]
    job.publish(INPUT_FILES, [*(file for output in outputs for file in output.summary.files), *described])

    subjects = []
    remaining = iter(outputs)
    for subject in inputs:
        decoded = {story: next(remaining) for story in subject.repeats}
        _check_space(job, subject, decoded)
        if is_usable(job, subject.name, decoded):
            stories, timing = _timed(job, config, subject, decoded)
            splits = _splits(config, subject, stories)
            subjects.append(Subject(subject.name, stories, decoded, splits, subject.atlas, subject.anatomy, timing))
    if not subjects:
        who = inputs[0].name if len(inputs) == 1 else "every subject"
        raise InputError(f"every voxel of {who} is NaN or constant in some story.\nCheck the files and --mask.")
    if not (config.detrend or config.high_pass or config.denoise):
        warn_of_drift(job, {subject.name: (subject.responses, subject.timing.tr) for subject in subjects})
    return subjects


def _tests(config: EncodeConfig, subject: str, stories: list[str], test: Sequence[str]) -> list[list[str]]:
    """Return the stories that each fit holds out. Without --test they are dealt out to the folds in turn."""
    if not config.test and len(stories) == 1:
        if "induction" in config.groups:
            raise InputError(f"{subject} has one story, and induction needs others to train on.\nLeave it out.")
        return []
    folds = len(stories) if config.test else min(config.folds, len(stories))
    tests = [_known(test, stories, f"story of {subject}")] if test else [stories[fold::folds] for fold in range(folds)]
    if len(stories) - len(tests[0] if tests else ()) < 1 + ("induction" in config.groups and not config.forecast):
        remedy = (
            "Leave out --test to cross-validate within it."
            if len(stories) == 1
            else "Pass more: induction in `text` needs two."
        )
        raise InputError(f"{subject} has too few stories left to train on.\n{remedy}")
    return tests


def _splits(config: EncodeConfig, inputs: Inputs, stories: Mapping[str, Story]) -> list[Split]:
    if inputs.tests:
        return [
            Split(
                [each for name, each in stories.items() if name not in test],
                [*map(stories.__getitem__, test)],
                config.folds,
            )
            for test in inputs.tests
        ]
    (story,) = stories.values()
    rows = story.timing.rows
    blocks = [Block(number, config.folds, config.gap) for number in range(config.folds)]
    if min(rows, *(len(block.trained(rows)) for block in blocks)) < _FEWEST_ROWS * config.folds:
        raise InputError(
            f"the {rows} volumes of {inputs.name} are too few for {config.folds} blocks with a gap of {config.gap}.\n"
            "Pass fewer --folds, or a smaller --gap."
        )
    return [Split([story], [story], config.folds, block) for block in blocks]


def _anatomy_near(recording: Recording) -> list[InputFile]:
    found = names.is_nifti(recording.files[0]) and folders.anatomy(recording.location, recording.home)
    return find_files([found.uri]) if found else []


def _known(wanted: Sequence[str], known: Sequence[str], kind: str) -> list[str]:
    """Return `wanted` as the files spell them."""
    spelled = {name.casefold(): name for name in known} | {name: name for name in known}
    if absent := [name for name in wanted if name not in spelled and name.casefold() not in spelled]:
        raise InputError(f"there is no {kind} called {absent[0]!r}.\n{suggest(absent[0], known)}")
    return list(dict.fromkeys(spelled.get(name) or spelled[name.casefold()] for name in wanted))


def _for_subject(pattern: str | None, subject: str) -> list[InputFile]:
    return sorted(find_files([pattern.replace("{subject}", subject)]), key=names.hemisphere) if pattern else []


def _require_companions(recordings: Sequence[Recording], config: EncodeConfig) -> None:
    if lone := [each for each in recordings if not each.words]:
        raise InputError(
            f"{lone[0].location} has no words: nothing in {config.words or config.responses} is named {lone[0].story}. "
            f"Stories without words: {len({each.story for each in lone})}.\n"
            "Add them, pair the files with --pairs, or choose stories with --exclude or --train."
        )
    if (config.confounds or config.denoise) and (lone := [each for each in recordings if not each.confounds]):
        raise InputError(f"{lone[0].location} has no table of confounds.\nPut one beside it, or name it in --pairs.")


def _same_words(repeats: Sequence[Words]) -> Words:
    if other := next((other for other in repeats if not other.repeats(repeats[0])), None):
        raise InputError(
            f"{repeats[0].place} and {other.place} differ, so they are no repeats.\nMake them two stories."
        )
    return repeats[0]


def _require_distinct_test_stories(words: Mapping[str, Words], tests: Sequence[Sequence[str]]) -> None:
    for held_out, story in ((test, story) for test in tests for story in test):
        if twin := next((name for name in words if name not in held_out and words[name].repeats(words[story])), None):
            raise InputError(
                f"the test story {story} has the very words of the training story {twin}.\n"
                "Make them repeats of one story, with one file of words, or --exclude one."
            )


def _versions(files: Sequence[InputFile]) -> object:
    return [file.version for file in files]


def _mask_unit(files: Sequence[InputFile]) -> Unit[responses.MaskSummary]:
    return Unit(unit_key(responses.MASKING, _versions(files)), partial(responses.write_mask, files))


def _cleaning(config: EncodeConfig, inputs: Inputs, regions: Sequence[str]) -> responses.Cleaning:
    """A setting that does not bear on these files is left out, so that it is not in their keys."""
    tr = (config.stated_timing[0] or agreed_tr(_trs_beside(inputs))) if config.high_pass else None
    is_text = any(each.files[0].suffix in TEXT_SUFFIXES for each in chain(*inputs.repeats.values()))
    encoding = config.encoding if is_text else None
    return config.fill(responses.Cleaning, trim=config.trimmed, tr=tr, regions=tuple(regions), encoding=encoding)


def _response_unit(
    cleaning: responses.Cleaning, repeats: Sequence[Recording], mask: responses.Mask | None
) -> Unit[Any]:
    settings = responses.CLEANING, mask, *cleaning.key_for(repeats)
    work = partial(responses.write_responses, repeats, mask, cleaning)
    return Unit(unit_key(settings, [_versions(recording.files) for recording in repeats]), work)


def _check_space(job: Job, inputs: Inputs, decoded: Mapping[str, responses.Responses]) -> None:
    (first, one), *others = ((inputs.repeats[story][0].location, output.summary) for story, output in decoded.items())
    for file, other in others:
        if other.space != one.space:
            raise InputError(
                f"{first} has {one.space}, but {file} has {other.space}.\nPass one space for each subject."
            )
    if one.is_volume and not inputs.masks:
        job.warn(f"{inputs.name} has no mask, so every voxel that varies is fitted. Pass --mask.")
    if inputs.masks and not one.is_volume:
        mask = inputs.masks[0].location
        raise InputError(f"{first} is not a NIfTI volume, so {mask} cannot mask it.\nLeave out --mask.")


def _timed(
    job: Job, config: EncodeConfig, inputs: Inputs, decoded: Mapping[str, responses.Responses]
) -> tuple[dict[str, Story], TimingSummary]:
    tr, stated_onset = config.stated_timing
    if not tr:
        headers = {file: stated for output in decoded.values() for file, stated in output.summary.trs.items()}
        sources = {f"the header of {file}": stated for file, stated in headers.items()}
        tr = agreed_tr(sources | _trs_beside(inputs))
    stories = {}
    rows: list[Row] = []
    for name, repeats in inputs.repeats.items():
        words = inputs.words[name]
        summary = decoded[name].summary
        onsets = [each.audio_onset for each in repeats if each.audio_onset is not None]
        if onsets and tr and max(onsets) - min(onsets) > tr / 4:
            extremes = f"{min(onsets):g} s and {max(onsets):g} s"
            raise InputError(f"the repeats of {name} start their audio at {extremes}.\nAlign them.")
        onset = fmean(onsets) if onsets else stated_onset
        if onset is None and words.seconds and not words.from_scan:
            job.warn("the audio is taken to start with each file's first volume. If it does not, pass --audio-onset.")
        if onset is not None and words.rows and words.audio_onset not in (None, onset):
            job.warn("words by volume stay in the rows that their tables give, whatever the audio onset.")
        onset = (words.audio_onset if words.rows else onset) or 0.0
        timing = Timing(tr, onset, summary.volumes, config.trimmed, None if words.rows else _start_time(repeats))
        # One filter over both features and responses makes the blocks of a run alike, which scores r = 0.02 on nothing.
        if inputs.tests:
            timing = replace(timing, detrend=config.detrend, high_pass=config.high_pass)
        timing.check(words, repeats[0].location.uri, config.slack)
        at = timing.positions(words)
        counts = {"words": len(at), "words_before": int((at < 0).sum()), "words_after": int((at >= timing.rows).sum())}
        about = {"subject": inputs.name, "story": name, "tr": tr, "audio_onset": timing.audio_onset}
        rows.append(about | {"volumes": timing.volumes, "rows": timing.rows, "repeats": summary.repeats} | counts)
        stories[name] = Story(name, words, timing)
    job.publish(STORY_TIMINGS, rows)
    totals = {name: sum(row[name] for row in rows) for name in ("rows", "words", "words_before", "words_after")}
    onsets = sorted({row["audio_onset"] for row in rows})
    events = any(words.durations for words in inputs.words.values())
    first_and_last = [onsets[0], onsets[-1]]
    return stories, TimingSummary(inputs.name, len(rows), tr, config.trimmed, first_and_last, **totals, events=events)


def _trs_beside(inputs: Inputs) -> dict[str, float | None]:
    """Return the TR that each table of words and each sidecar gives."""
    sidecars = (names.sidecar_number(each.location, "RepetitionTime") for each in chain(*inputs.repeats.values()))
    of_words = {words.place: words.tr for words in inputs.words.values()}
    return of_words | {file: stated for stated, file in filter(None, sidecars)}


def _start_time(repeats: Sequence[Recording]) -> float | None:
    """Return when a volume was sampled, if the sidecars say so, as they do after slice-timing correction."""
    stated = [entry[0] for each in repeats if (entry := names.sidecar_number(each.location, "StartTime"))]
    return fmean(stated) if stated else None

"""The readers of words and scans, their timing, and how they pair up."""

import gzip
import json
import re
from collections import Counter

import h5py
import nibabel
import numpy as np
import pytest
from nibabel import cifti2, gifti
from nilearn.signal import clean
from praatio import textgrid

from spanwise import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri import folders, names
from spanwise.storage.readers.fmri.companions import read_confounds, read_regions, read_vectors
from spanwise.storage.readers.fmri.pairing import Recording, find_masks, pair_by_name, pair_by_table
from spanwise.storage.readers.fmri.scans import read_mask, read_scan
from spanwise.storage.readers.fmri.spaces import load_space
from spanwise.storage.readers.fmri.textgrid import read_word_tier
from spanwise.storage.readers.fmri.time_courses import read_names
from spanwise.storage.readers.fmri.words import WordReading, Words, read_words
from spanwise.storage.readers.formats.files import find_files
from spanwise.tasks.fmri import responses
from spanwise.tasks.fmri.drift import slow_share
from spanwise.tasks.fmri.timing import Timing, agreed_tr
from tests.support.files import saved
from tests.support.planted import attempt_in
from tests.support.simulated_scans import AFFINE, story_words, write_events, write_hdf5, write_nifti

INTERVALS = [(0.0, 0.5, "{NS}"), (0.5, 1.0, 'Say "Hi!" '), (1.0, 1.5, "sp"), (1.5, 2.5, "CAFÉ"), (2.5, 3.0, "{LS)")]
VALUES = np.random.default_rng(0).integers(-99, 99, (3, 4, 2, 12)).astype(np.int16)


def found(*paths):
    return find_files(list(map(str, paths)))


def words_in(path, **settings):
    return read_words(found(path)[0], WordReading(**settings), Counter())


def stored(folder, *paths, mask=None, confounds=None, **cleaning):
    table = confounds and Location.parse(confounds)
    recordings = [Recording("s", "story", "", tuple(found(path)), None, confounds=table) for path in paths]
    attempt = attempt_in(folder / "units")
    patterns = ["*"] if confounds and "denoise" not in cleaning else []
    cleaning = responses.Cleaning(confounds=patterns, **cleaning)
    return attempt.commit(responses.write_responses(recordings, mask, cleaning, attempt))


def test_one_textgrid_in_three_forms_and_two_encodings(tmp_path):
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.PointTier("beeps", [(1.0, "x")], 0, 3))
    grid.addTier(textgrid.IntervalTier("phone", [(0, 3, "AH")], 0, 3))
    grid.addTier(textgrid.IntervalTier("A - words", INTERVALS, 0, 3))
    forms = []
    for form in ("long_textgrid", "short_textgrid"):
        grid.save(str(tmp_path / "saved"), form, includeBlankSpaces=True)
        forms.append((tmp_path / "saved").read_text())
    head = '"Praat chronological TextGrid text file"\n0 3 ! Time domain.\n2 ! "2" tiers.\n"TextTier" "b" 0 3\n'
    lines = (f'2 {start} {end}\n"{text.replace(chr(34), chr(34) * 2)}"\n' for start, end, text in INTERVALS)
    forms.append(head + '"IntervalTier" "word" 0 3\n1 1e-1\n"x"\n' + "".join(lines))
    understated = forms[1].replace('words"\n0\n3\n5\n', 'words"\n0\n3\n2\n')
    assert understated != forms[1]
    for text in [*forms, understated]:
        for encoding in ("utf-8", "utf-16"):
            (tmp_path / "a.TextGrid").write_text(text.replace("\n", "\r\n"), encoding)
            words = words_in(tmp_path / "a.TextGrid")
            assert (words.texts, words.seconds) == (("say", '"hi!"', "café"), (0.625, 0.875, 2))
    with pytest.raises(InputError, match=r"line \d+: the end of the file stands where"):
        read_word_tier(forms[1][:-12].rpartition("\n")[0], Location("/a"), None)
    with pytest.raises(InputError, match="'phone', 'A - words'"):
        read_word_tier(forms[0], Location("/a"), "speaker")


def test_events_in_milliseconds_or_with_no_onset_are_named(tmp_path):
    words = story_words(0, 40)
    timing = Timing(2, 0, 40)
    plain = write_events(tmp_path / "a.tsv", words)
    scaled = write_events(tmp_path / "b.tsv", words, 1000)
    with pytest.raises(InputError, match="look like milliseconds"):
        timing.check(words_in(scaled), "the scan", 30)
    assert words_in(scaled, milliseconds=True).seconds == pytest.approx(words_in(plain).seconds)
    with pytest.raises(InputError, match=r"but the scan lasts 160.0 s \(80 volumes of 2 s\)"):
        Timing(2, 0, 80).check(words_in(plain), "the scan", 30)
    plain.write_text(plain.read_text() + "n/a\t1\tn/a\nn/a\t0.2\tlost\n")
    with pytest.raises(InputError, match=f"line {len(words) + 3}: 'lost' has the onset 'n/a'"):
        words_in(plain)
    assert len(words_in(plain, skip_bad_records=True).texts) == len(words)


def test_words_by_volume_state_their_timing_and_never_wrap_around(tmp_path):
    (tmp_path / "a.csv").write_text("Row,Onset,Text\n-1,8,before\n0,10,one {cg} two\n1,12,\n2,14,three\n")
    words = words_in(tmp_path / "a.csv")
    assert (words.tr, words.audio_onset) == (2, -10)
    assert Timing(2, -10, 3).resampler(words).toarray().tolist() == [[0, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert Timing(2, -10, 4, (1, 1)).passages(words) == ["", "three"]
    with pytest.raises(InputError, match="lists the rows -1 to 2, but x has 2 volumes"):
        Timing(2, -10, 2).check(words, "x", 30)


def test_exact_onsets_win_over_a_column_of_volumes_and_asides_are_not_words(tmp_path):
    (tmp_path / "a.csv").write_text("trial_type,value,onset,TR\nword,a,0.5,1\nword,b,1.5,1\nword,[door slams],3,2\n")
    assert (words_in(tmp_path / "a.csv").texts, words_in(tmp_path / "a.csv").seconds) == (("a", "b"), (0.5, 1.5))
    with h5py.File(write_hdf5(tmp_path / "a.hf5", VALUES[0, 0]), "a") as file:
        file.attrs["TR"] = [2.0]
    assert read_scan(found(tmp_path / "a.hf5")).tr == 2


def test_the_tr_of_headers_and_sidecars(tmp_path):
    scans = [
        write_nifti(tmp_path / f"{tr}{unit}.nii", VALUES, tr, unit)
        for tr, unit in ((2000, "msec"), (2000, "sec"), (0, "sec"))
    ]
    *thousands, zero = (read_scan(found(scan)).tr for scan in scans)
    assert [agreed_tr({"header": tr, "sidecar": 2, "words": None}) for tr in thousands] == [2, 2]
    with pytest.raises(InputError, match=r"header gives 0 s.\nState it with --tr"):
        agreed_tr({"header": zero})
    with pytest.raises(InputError, match="header gives 1 s, but sidecar gives 2 s"):
        agreed_tr({"header": 1, "sidecar": 2})
    scan = Location.parse(write_nifti(tmp_path / "sub-1/func/sub-1_task-a_run-01_bold.nii.gz", VALUES))
    for name, tr in (("task-a_bold.json", 1.5), ("task-b_bold.json", 3)):
        (tmp_path / name).write_text(json.dumps({"RepetitionTime": tr}))
    assert names.sidecar_number(scan, "RepetitionTime")[0] == 1.5
    (tmp_path / "task-a_bold.json").write_text('{"RepetitionTime": NaN}')
    with pytest.raises(InputError, match=r"task-a_bold\.json is not a sidecar with a numeric RepetitionTime"):
        names.sidecar_number(scan, "RepetitionTime")


def test_nifti_is_read_as_nibabel_reads_it(tmp_path):
    inside = VALUES[..., 0] > 0
    mask = read_mask(found(write_nifti(tmp_path / "mask.nii.gz", inside.astype(np.uint8))))
    nibabel.Nifti2Image(VALUES.astype(">f4"), AFFINE).to_filename(tmp_path / "second.nii")
    scaled = write_nifti(tmp_path / "scaled.nii.gz", VALUES * 0.37 + 1000, dtype=np.int16)
    assert nibabel.load(scaled).dataobj.slope != 1
    for file in (write_nifti(tmp_path / "plain.nii", VALUES), scaled, tmp_path / "second.nii"):
        assert read_scan(found(file), mask).repeats[0] == pytest.approx(nibabel.load(file).get_fdata()[inside].T)
    with pytest.raises(InputError, match=r"affine \[3 0 0 9.* but m has .*affine \[-3 0 0 9"):
        read_scan(found(write_nifti(tmp_path / "flipped.nii", VALUES, affine=AFFINE * [-1, 1, 1, 1])), mask, "m")
    (tmp_path / "short.nii").write_bytes((tmp_path / "plain.nii").read_bytes()[:-3])
    with pytest.raises(InputError, match=r"short\.nii is cut short"):
        read_scan(found(tmp_path / "short.nii"))


def write_each_format(folder, values):
    """values: (volumes, 6). Yield each format's files."""
    cortex = cifti2.BrainModelAxis.from_surface([1, 4, 7, 8], 10, "cortex_left")
    deep = cifti2.BrainModelAxis.from_mask(np.eye(2, dtype=bool)[..., None], "thalamus_left", AFFINE)
    cifti2.Cifti2Image(values, (cifti2.SeriesAxis(0, 2, len(values)), cortex + deep)).to_filename(
        folder / "a.dtseries.nii"
    )
    yield [folder / "a.dtseries.nii"]
    for side, own in zip("LR", np.split(values, [2], axis=1), strict=True):
        arrays = [gifti.GiftiDataArray(row, meta={"TimeStep": "2000"}) for row in own]
        gifti.GiftiImage(darrays=arrays).to_filename(folder / f"a.{side}.func.gii")
    yield [folder / "a.L.func.gii", folder / "a.R.func.gii"]
    yield [write_nifti(folder / "a.nii.gz", values.T.reshape(3, 2, 1, -1))]
    (folder / "b.hf5.gz").write_bytes(gzip.compress(write_hdf5(folder / "a.hf5", values).read_bytes()))
    yield [folder / "b.hf5.gz"]


def test_every_format_gives_the_same_values_and_takes_its_own_maps_as_atlases(tmp_path):
    values = np.random.default_rng(0).normal(size=(9, 6)).astype(np.float32)
    places = []
    for files in write_each_format(tmp_path, values):
        scan = read_scan(found(*files))
        assert np.array_equal(scan.repeats[0], values)
        assert agreed_tr({"header": scan.tr}) in (2, None)
        space = load_space(scan.space.template())
        assert space.describe() == scan.space.describe()
        maps = {tmp_path / f"map{end}": data for end, data in space.encode(np.float32([0, 1, 1, 2, 2, 7])).items()}
        for path, data in maps.items():
            path.write_bytes(data)
        (tmp_path / "map.tsv").write_text("index\tname\n1\tfront\n2.0\tback\n")
        assert read_regions(found(*maps), space) == [None, "front", "front", "back", "back", "7"]
        places.append(
            {name: column[5] for name, column in space.coordinates().items() if name in ("structure", "vertex", "x")}
        )
    assert places == [
        {"structure": "thalamus_left", "vertex": pytest.approx(np.nan, nan_ok=True), "x": 6},
        {"structure": "CortexRight", "vertex": 3},
        {"x": 3},
        {},
    ]


def test_bad_voxels_whole_numbers_and_confounds(tmp_path):
    plain = responses.read_voxels(stored(tmp_path, write_nifti(tmp_path / "whole.nii", VALUES)))
    spoiled = VALUES.astype(np.float32)
    spoiled[0, 0, 0, 3] = np.nan
    spoiled[0, 0, 1] = 0.1
    output = stored(tmp_path, write_nifti(tmp_path / "spoiled.nii", spoiled))
    assert np.flatnonzero(~np.load(output.local(responses.VALID))).tolist() == [0, 1]
    assert np.array_equal(responses.read_voxels(output, range(2, 24)), plain[:, 2:])

    drift = np.arange(12.0) ** 2
    (tmp_path / "c.tsv").write_text("a\tb\nn/a\t0\n" + "".join(f"{value}\t0\n" for value in drift[1:]))
    drift[0] = drift[1:].mean()
    assert read_confounds(found(tmp_path / "c.tsv")[0], ["a"])[:, 0] == pytest.approx(drift)
    design = np.c_[np.ones(12), drift][1:]
    residuals = plain[1:] - design @ np.linalg.lstsq(design, plain[1:])[0]
    cleaned = responses.read_voxels(stored(tmp_path, tmp_path / "whole.nii", confounds=tmp_path / "c.tsv", trim=(1, 0)))
    assert cleaned == pytest.approx(residuals / residuals.std(0), abs=1e-5)


def test_the_ceiling_of_repeats_is_the_correlation_of_their_mean_with_the_signal(tmp_path):
    random = np.random.default_rng(0)
    signal = random.normal(size=(4000, 3)) * [1, 0.5, 0]
    repeats = signal + random.normal(size=(4, 4000, 3))
    output = stored(tmp_path, *(write_hdf5(tmp_path / f"{n}.hf5", each) for n, each in enumerate(repeats)))
    expected = [np.corrcoef(repeats.mean(0)[:, n], signal[:, n])[0, 1] for n in range(2)]
    assert np.load(output.local(responses.CEILING)) == pytest.approx([*expected, 0.25], abs=0.02)
    with h5py.File(write_hdf5(tmp_path / "all.hf5", repeats.mean(0)), "a") as file:
        file["individual_repeats"] = repeats
    assert stored(tmp_path, tmp_path / "all.hf5").files == output.files
    with pytest.raises(InputError, match=r"a\.hf5 has 100 volumes .* repeat .*b\.hf5 has 101"):
        stored(tmp_path, write_hdf5(tmp_path / "a.hf5", signal[:100]), write_hdf5(tmp_path / "b.hf5", signal[:101]))


def test_tables_of_vectors(tmp_path):
    with h5py.File(tmp_path / "eng.hf5", "w") as file:
        file["vocab"] = ["cat", "Dog"]
        file["data"] = [[1, 4], [2, 5], [3, 6]]
    (tmp_path / "glove.vec").write_text("2 3\ncat 1 2 3\nDog 4 5 6\n")
    (tmp_path / "mac.txt").write_bytes(b"cat 1 2 3\rDog 4 5 6\r")
    for table in found(tmp_path):
        assert read_vectors(table, ["dog", "emu", "cat,"]).tolist() == [[4, 5, 6], [0, 0, 0], [1, 2, 3]]


def paired(folder, listed):
    for name in listed:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        words = f"onset\tword\n1\t{'other' if re.search('read_run-2|run002', name) else 'word'}\n"
        (folder / name).write_text("1.5 2\n3 4\n" if name.endswith((".txt", "timeseries.tsv")) else words)
    return pair_by_name(found(folder), found(folder), lambda file: words_in(file.location))


def test_bids_runs_are_repeats_only_if_their_words_agree(tmp_path):
    tasks = ["pie_run-01", "pie_run-02", "read_run-1", "read_run-2", "read_run-3"]
    endings = [
        "space-MNI_desc-preproc_bold.nii.gz",
        "space-MNI_desc-brain_mask.nii.gz",
        "space-MNI_desc-WM_mask.nii.gz",
        "space-MNI_boldref.nii.gz",
        "desc-confounds_timeseries.tsv",
    ]
    listed = [f"sub-01/func/sub-01_task-{task}_{ending}" for task in tasks for ending in endings]
    listed += [
        "task-pie_events.tsv",
        *(f"sub-01/func/sub-01_task-{task}_events.tsv" for task in tasks[2:]),
        "sub-01/anat/sub-01_T1w.nii",
    ]
    recordings = paired(tmp_path, listed)
    assert [(each.subject, each.story, each.repeat) for each in recordings] == [
        ("01", "pie", "run-1"),
        ("01", "pie", "run-2"),
        ("01", "read_run-1", "run-1"),
        ("01", "read_run-2", "run-2"),
        ("01", "read_run-1", "run-3"),
    ]
    assert [each.confounds.name.split("_desc")[0] for each in recordings] == [f"sub-01_task-{task}" for task in tasks]
    assert ["desc-brain" in mask.name for mask in find_masks(recordings)] == [True] * 5
    with pytest.raises(InputError, match="are both 01 hearing pie"):
        paired(tmp_path, ["sub-01/func/sub-01_task-pie_run-01_space-T1w_bold.nii.gz"])


def test_a_story_may_be_called_an_atlas(tmp_path):
    recordings = paired(tmp_path, ["A/cloud_atlas.hf5", "A/atlas.nii", "A/atlas.tsv", "words/cloud_atlas.tsv"])
    assert [each.story for each in recordings] == ["cloud_atlas"]


def test_plain_names_and_a_table_pair_alike(tmp_path):
    scans = ["A/tale_rep1.hf5", "A/tale_rep2.hf5", "B/Tale.R.func.gii", "B/Tale.L.func.gii"]
    by_name = paired(tmp_path, [*scans, "words/TALE.tsv"])
    rows = ["A;tale;_rep1", "A;tale;_rep2", "B;Tale;", "B;Tale;"]
    lines = (f"{row};{scan};TALE.tsv;1,5\n" for row, scan in zip(rows, scans, strict=True))
    (tmp_path / "pairs.csv").write_text("Subject;Story;Repeat;Response file;Word file;Audio onset\n" + "".join(lines))
    by_table = pair_by_table(found(tmp_path / "pairs.csv")[0], [str(tmp_path / "words")], None)
    described = [
        [(r.subject, r.story, r.repeat, [f.location for f in (*r.files, r.words)]) for r in own]
        for own in (by_name, by_table)
    ]
    assert described[0] == described[1]
    assert ([len(each.files) for each in by_table], by_table[0].audio_onset) == ([1, 1, 2], 1.5)
    with pytest.raises(InputError, match=r"pairs\.csv, line 2: .*TALE\.tsv does not exist"):
        pair_by_table(found(tmp_path / "pairs.csv")[0], [], None)


def test_lebels_textgrid_words_fall_in_the_rows_that_its_tables_give(real_data, tmp_path):
    """The tables go by each word's onset, so the words are given no length here."""
    grids = found(real_data / "fmri/lebel/TextGrids")
    tables = {file: real_data / f"fmri/lebel/words_by_tr/{file.name.partition('.')[0]}.tsv" for file in grids}
    assert sum(table.exists() for table in tables.values()) == 10
    for file, table in ((file, table) for file, table in tables.items() if table.exists()):
        intervals = read_word_tier(file.location.read_bytes().decode(), file.location, None)
        onsets = words_in(write_events(tmp_path / "onsets.tsv", [(start, start, word) for start, _, word in intervals]))
        listed = words_in(table)
        timing = Timing(listed.tr, listed.audio_onset, listed.last_row + 1)
        assert timing.passages(onsets) == timing.passages(listed)
        assert words_in(file.location).texts == onsets.texts


def test_the_public_examples_of_other_formats(real_data):
    folder = real_data / "fmri/formats"
    scan = read_scan(found(folder / "nifti/run1_bold.nii.gz"), read_mask(found(folder / "nifti/brain_mask.nii.gz")))
    assert (scan.repeats[0].shape, scan.tr) == ((121, 129), 2.5)
    events = folder / "bids/sub-01_task-read_run-1_events.tsv"
    assert (
        names.sidecar_number(Location.parse(folder / "bids/sub-01_task-read_run-1_bold.nii.gz"), "RepetitionTime")[0]
        == 0.4
    )
    assert 9 < words_in(events, milliseconds=True, skip_bad_records=True).seconds[0] < 10


def test_a_volume_sampled_at_its_start_is_centred_on_the_words_of_that_moment():
    words = Words(("a",), (4.0,))
    assert Timing(2, 0, 5, start_time=0.0).resampler(words).toarray()[:, 0].round(6).tolist() == [0, 0, 1, 0, 0]
    assert Timing(2, 0, 5, start_time=1.0).positions(words) == Timing(2, 0, 5).positions(words) == [2]


def test_times_with_decimal_commas(tmp_path):
    file = saved(tmp_path / "a.csv", "word;onset;offset\nthe;0,523;0,781\nferry;0,912;1,344\n")
    assert read_words(file, WordReading(), Counter()).seconds == (0.652, 1.128)


def test_a_brain_mask_beside_cifti_is_not_its_mask(tmp_path):
    saved(tmp_path / "sub-1_task-a_desc-brain_mask.nii.gz", b"")
    scan = saved(tmp_path / "sub-1_task-a_space-fsLR_den-91k_bold.dtseries.nii", b"")
    assert find_masks([Recording("1", "a", "", (scan,), None)]) == []


@pytest.mark.parametrize(
    ("name", "text", "regions"),
    [
        ("a.txt", "   1.5e+00   2.0\n   NaN   -4.25\n\n", ["region_1", "region_2"]),
        ("a.1D", "# AFNI\n1.5 2\nnan -4.25\n", ["region_1", "region_2"]),
        ("a.tsv", "1.5\t2\t\nn/a\t-4.25\t\n", ["region_1", "region_2"]),
        ("a.txt", 'LIFG "left ATL"\r\n1.5 2\r\nNA -4.25\r\n', ["LIFG", "left ATL"]),
        ("a.tsv", "time\tL.IFG\tleft ATL\n0\t1.5\t2\n2\tn/a\t-4.25\n", ["L.IFG", "left ATL"]),
        ("a.csv", ",LIFG,LATL\n0,1.5,2\n1,,-4.25\n", ["LIFG", "LATL"]),
        ("a.csv", "LIFG;LATL\n1,5;2\n;-4,25\n", ["LIFG", "LATL"]),
        ("a.txt", "1,5 2\nNaN -4,25\n", ["region_1", "region_2"]),
        ("a.tsv", "1001\t1002\n1.5\t2\nn/a\t-4.25\n", ["1001", "1002"]),
    ],
)
def test_time_courses_in_text(tmp_path, name, text, regions):
    scan = read_scan([saved(tmp_path / name, text)])
    assert scan.repeats[0] == pytest.approx(np.array([[1.5, 2], [np.nan, -4.25]]), nan_ok=True)
    assert scan.space.coordinates() == load_space(scan.space.template()).coordinates() == {"region": regions}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n3\n4 5\n", "line 2: 1 fields, but the header has 2"),
        ("1 2\n\n3 x\n4 5\n", "line 3: the field 'region_2' is 'x', not a number"),
        ("a\tb\n1\t2\n\t\n3\t4\n", "line 3: a volume has no values"),
        ("a,b\n1,2\n#DIV/0!,3\n4,5\n", "line 3: the field 'a' is '#DIV/0!', not a number"),
        ("a a\n1 2\n", "the header has 'a' twice"),
        ("a b\n", "has no numbers"),
        ("\n", "is empty"),
    ],
)
def test_bad_time_courses_are_placed(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_scan([saved(tmp_path / "a.txt", text)])


def test_regions_are_named_by_a_list_or_a_table(tmp_path):
    for text in ("left ATL\nLIFG\n\n", "index\tname\n1\tleft ATL\n2\tLIFG\n"):
        assert read_names(saved(tmp_path / "names.tsv", text), None) == ["left ATL", "LIFG"]
    scan = write_hdf5(tmp_path / "a.hf5", VALUES[0, 0].T)
    assert responses.read_space(stored(tmp_path, scan, regions=("a", "b"))).names == ["a", "b"]
    with pytest.raises(InputError, match="has 2 columns, but --regions has 3 names"):
        stored(tmp_path, scan, regions=("a", "b", "c"))


def test_blocks_last_and_speech_does_not(tmp_path):
    blocks = write_events(tmp_path / "a.tsv", [(15, 37.5, "Scrambled Pictures"), (40, 40, "press"), (41, 41, "press")])
    words = words_in(blocks, durations="auto")
    assert (words.texts[0], words.seconds, words.durations) == ("scrambled pictures", (26.25, 40, 41), (22.5, 0, 0))
    assert words_in(blocks, durations="ignore").durations is None
    speech = write_events(
        tmp_path / "b.tsv", [*story_words(0, 20), (41, 44, "well"), (45, 50, "a whole long sentence")]
    )
    assert words_in(speech, durations="auto") == words_in(speech, durations="ignore")
    assert words_in(speech, durations="use").key != words_in(speech).key
    Timing(2, 0, 50).check(Words(("a",), (50,), durations=(80,)), "the scan", 30)


def test_drifts_and_motion_go_as_in_nilearn(tmp_path):
    random = np.random.default_rng(0)
    values = (random.normal(size=(2, 2, 1, 120)).cumsum(axis=-1) + 500).astype(np.float32)
    motion = random.normal(size=(120, 6))
    np.savetxt(tmp_path / "rp_a.txt", motion)
    scan = write_nifti(tmp_path / "a.nii", values, 2500, "msec")
    raw = values.reshape(4, -1).T.astype(float)
    cleaned = responses.read_voxels(
        stored(tmp_path, scan, confounds=tmp_path / "rp_a.txt", detrend=True, high_pass=0.01)
    )
    expected = clean(raw, confounds=motion, detrend=True, filter="cosine", high_pass=0.01, t_r=2.5, standardize=None)
    assert cleaned == pytest.approx(expected / expected.std(axis=0), abs=1e-3)
    assert slow_share(raw, 2.5)[0] > 0.5 > 0.001 > slow_share(cleaned, 2.5)[0]
    assert slow_share(random.normal(size=(400, 99)), 2) == pytest.approx((0.03, 0.03), abs=0.005)
    with pytest.raises(InputError, match="over half of all frequencies"):
        stored(tmp_path, scan, high_pass=0.128)
    with pytest.raises(InputError, match="needs the TR"):
        stored(tmp_path, write_hdf5(tmp_path / "a.hf5", raw), high_pass=0.01)


def test_each_strategy_takes_out_its_own_confounds(tmp_path):
    random = np.random.default_rng(0)
    motion = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    endings = ("", "_derivative1", "_power2", "_derivative1_power2")
    listed = [name + ending for name in (*motion, "csf", "white_matter") for ending in endings]
    columns = {name: random.normal(size=90) for name in (*listed, "cosine00", "a_comp_cor_00", "global_signal")}
    columns |= {
        "framewise_displacement": np.eye(90)[40],
        "std_dvars": np.ones(90),
        "non_steady_state_outlier00": np.eye(90)[0],
    }
    table = tmp_path / "sub-1_task-a_desc-confounds_timeseries.tsv"
    np.savetxt(table, np.column_stack([*columns.values()]), delimiter="\t", header="\t".join(columns), comments="")
    scan = write_hdf5(tmp_path / "a.hf5", random.normal(size=(90, 1)))
    with pytest.raises(InputError, match="does not serve --denoise compcor"):
        stored(tmp_path, scan, confounds=table, denoise="compcor")
    saved(table.with_suffix(".json"), json.dumps({"a_comp_cor_00": {"Mask": "combined", "Method": "aCompCor"}}))
    probes = ("rot_z_power2", "cosine00", "csf", "csf_power2", "a_comp_cor_00", "global_signal")
    for strategy, removed, censored in (
        ("simple", {"csf"}, [0]),
        ("scrubbing", {"csf", "csf_power2"}, [0, 40]),
        ("compcor", {"a_comp_cor_00"}, [0]),
    ):
        cleaned = responses.read_voxels(stored(tmp_path, scan, confounds=table, denoise=strategy))[:, 0]
        assert {name for name in probes if abs(cleaned @ columns[name]) < 1e-3} == {*probes[:2], *removed}
        assert np.flatnonzero(np.abs(cleaned) < 1e-6).tolist() == censored


def test_runs_in_folders_of_their_own_are_one_subjects(tmp_path):
    files = ("bold_25mm.nii.gz", "bold_events.tsv", "bold_moest.txt")
    listed = [f"sub{n}/BOLD/task1_run00{run}/{file}" for n in (1, 2) for run in (1, 2, 3) for file in files]
    others = ["sub1/anatomy/lowres.nii.gz", "sub1/masks/25mm/brain.nii.gz", "sub1/masks/25mm/gray.nii.gz"]
    recordings = paired(tmp_path, [*listed, *others])
    runs = [("task1_run001", ""), ("task1_run001", "task1_run003"), ("task1_run002", "")]
    assert [(r.subject, r.story, r.repeat) for r in recordings] == [
        (who, *run) for who in ("sub1", "sub2") for run in runs
    ]
    assert all(each.words.location.parent == each.confounds.parent == each.location.parent for each in recordings)
    assert [mask.name for mask in find_masks(recordings)] == ["brain.nii.gz"]
    assert folders.anatomy(recordings[0].location, recordings[0].home).name == "lowres.nii.gz"


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (["r/s18-timecourses.txt", "r/s23-timecourses.txt", "r/README.md"], [("s18", "tale"), ("s23", "tale")]),
        (["r/ann.txt", "r/bob_rep1.txt", "r/bob_rep2.txt"], [("ann", "tale"), ("bob", "tale"), ("bob", "tale")]),
        (["ann/bold.nii", "bob/bold.nii"], [("ann", "tale"), ("bob", "tale")]),
        (["ann/run1.nii", "ann/run2.nii"], [("ann", "tale"), ("ann", "tale")]),
        (["ann/tale/bold.nii", "bob/tale/bold.nii"], [("ann", "tale"), ("bob", "tale")]),
        (["ann/run1/tale.nii", "ann/run2/x.nii"], [("ann", "run2"), ("ann", "tale")]),
        ([f"sub-{n}_task-a_atlas-B_timeseries.tsv" for n in (1, 2)], [("1", "a"), ("2", "a")]),
    ],
)
def test_one_file_of_words_serves_everybody(tmp_path, listed, expected):
    recordings = paired(tmp_path, [*listed, "words/tale.tsv"])
    assert [(each.subject, each.story) for each in recordings] == expected
    assert all(bool(each.words) == (each.story != "run2") for each in recordings)


def test_the_anatomy_of_bids_is_in_the_scans_space(tmp_path):
    for name in ("desc-preproc_T1w", "space-MNI_desc-preproc_T1w", "space-MNI_dseg"):
        saved(tmp_path / f"sub-1/anat/sub-1_{name}.nii.gz", b"")
    scans = [tmp_path / f"sub-1/ses-1/func/sub-1_task-a_space-{space}_bold.nii" for space in ("T1w", "MNI", "other")]
    images = [folders.anatomy(saved(scan, b"").location, None) for scan in scans]
    assert [image and image.name[6:-7] for image in images] == ["desc-preproc_T1w", "space-MNI_desc-preproc_T1w", None]

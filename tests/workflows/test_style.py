"""`style` from texts to tables, with a tiny model."""

import random

import numpy as np
import pytest

import spanwise
from spanwise.cli import cli

HABITS = {"plain": "the king of the $sea$ and the ship", "lively": "we quickly sang , and they gladly ran !"}


@pytest.fixture
def texts(tmp_path, tiny_teacher, workspace):
    """The settings for two authors' texts, and one without a label."""
    for name, author in [("plain", "plain"), ("lively", "lively"), ("unknown", "lively")]:
        words = HABITS[author].split() * 4 + " ".join(HABITS.values()).split()
        (tmp_path / f"{name}.txt").write_text(" ".join(random.Random(name).choices(words, k=1000)))
    (tmp_path / "labels.csv").write_text("file,label\nunknown.txt,\n")
    given = {"texts": f"{tmp_path}/*.*", "labels": tmp_path / "labels.csv", "model": tiny_teacher}
    return given | {"parts": 2, "tokens": 256, "window": 64, "dtype": "float32", "workspace": workspace}


def rows(run, query):
    return spanwise.sql(query, workspace=run.workspace).to_pylist()


def figures(run, workspace):
    return {file.stem for file in (workspace / "figures" / run.run_id).iterdir()}


@pytest.mark.usefixtures("in_process")
def test_the_gradient_needs_no_training_and_comes_with_its_control_and_chance(texts, workspace, capsys):
    run = spanwise.style(**texts, features="delta,gradient")
    assert (run.summary["trials"], "train" in run.timings) == (0, False)
    scores = run.table("style_scores").to_pylist()
    assert [(row["features"], row["v_measure"]) for row in scores] == [("gradient", 1), ("counts", 1), ("delta", 1)]
    for row in scores:  # Of the three ways to pair four parts, one is right.
        assert [row["v_chance"], row["attribution_chance"]] == pytest.approx([1 / 3, 1 / 3], abs=0.03)
    unknown = rows(run, "select distinct label, nearest_label from style_clusters where text = 'unknown.txt'")
    assert unknown == [{"label": None, "nearest_label": "lively"}]
    query = "select distinct sum(count)::int as n, max(len(left_tap)) as taps from style_gradients group by text, part"
    assert rows(run, query) == [{"n": 256, "taps": 4}]  # Two layers of two heads.
    assert figures(run, workspace) == {"scores", "clusters"}

    flags = [word for key, value in texts.items() for word in (f"--{key}", str(value))][1:]
    assert cli.main(["style", *flags, "--features", "gradient"], standalone_mode=False) == 0
    assert ["gradient", "1.00", f"{scores[0]['v_chance']:.2f}"] in [
        line.split()[:3] for line in capsys.readouterr().out.splitlines()
    ]
    assert rows(run, "select sum(reused)::int as n from timings where stage = 'gradients'") == [{"n": 6}]


def test_plain_epochs_need_weights_to_train(texts):
    with pytest.raises(spanwise.InputError, match="--train lora or full"):
        spanwise.style(**texts, plain_epochs=1)


@pytest.mark.long
@pytest.mark.usefixtures("cluster")
def test_the_papers_recipe_trains_in_two_phases_and_is_read_out_as_the_papers(texts, workspace):
    recipe = {"train": "full", "samples": 6, "batch_size": 2, "plain_epochs": 1, "epochs": 4, "workers": 1}
    run = spanwise.style(**texts, **recipe)
    assert rows(run, "select distinct steps from trials") == [{"steps": 15}]
    (held,) = rows(run, "select max(value) as most from curves where metric = 'mean_deviation' and step <= 3")
    assert held["most"] < 2e-4

    scores = {row["features"]: row["v_measure"] for row in run.table("style_scores").to_pylist()}
    assert (list(scores), scores["pos"], scores["delta"]) == (["twiker", "pos", "embedding", "delta"], 1, 1)
    assert rows(run, "select distinct sum(count)::int as n from style_kernels group by text, part") == [{"n": 256}]
    profiles = rows(
        run,
        """select deviation, expected from style_profiles join (
            select text, part, pos, avg(list_distance(kernel, [0, 1, 0])) as expected
            from style_kernels where words > 0 group by all
        ) using (text, part, pos)""",
    )
    assert len(profiles) == len(run.table("style_profiles"))
    assert [row["deviation"] for row in profiles] == pytest.approx([row["expected"] for row in profiles], abs=1e-6)
    assert max(row["deviation"] for row in profiles) > 1e-3

    # The map's first component is that of the profiles as they are.
    pivoted = rows(run, "pivot style_profiles on pos using first(deviation) group by text, part")
    values = np.array([[value or 0 for value in list(row.values())[2:]] for row in pivoted])
    places = [row["x"] for row in rows(run, "select x from style_clusters where features = 'twiker'")]
    assert np.linalg.norm(places) == pytest.approx(np.linalg.norm(values - values.mean(0), 2))
    assert figures(run, workspace) == {"scores", "deviation_by_pos", "clusters", "passages"}

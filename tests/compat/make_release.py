"""Have a released commit write a workspace, and record what that commit answers.

    python -m tests.compat.make_release COMMIT

It writes `tests/compat/COMMIT/`. Run it once for each release that raises a format version, and never edit the result.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from tests.support import corpora, models, planted, simulated_scans
from tests.support.processes import environment
from tests.support.tasks_on_disk import write_task

HERE = Path(__file__).parent
PARTS = ("workflows", "queries", "tables", "artifacts", "interface")
STUDY = """
steps:
  notes: {command: index, corpus: /proc/self/cwd/inputs/validation.jsonl, tokenizer: /proc/self/cwd/inputs/model}
  copies: {command: trace, texts: /proc/self/cwd/inputs/held-out.jsonl, index: "${notes}", min-length: 3}
"""


def run_program(folder, *arguments, source=HERE.parents[1]):
    """Run Python in `folder`, with the Spanwise in `source`, and without file times."""
    path = os.pathsep.join(map(str, (HERE / "no_file_times", HERE, source)))
    # Inputs are found through the current folder, which Ray Train's workers would otherwise leave.
    variables = environment(PYTHONPATH=path, SPANWISE_CACHE=str(folder / "cache"), RAY_CHDIR_TO_TRIAL_DIR="0")
    subprocess.run([sys.executable, "-P", *arguments], cwd=folder, env=variables, check=True)


def write_models(folder):
    import torch
    from safetensors.torch import save_file

    words = models.word_tokenizer(folder / "words.json", 300)
    models.tiny_model(folder / "model", words, max_position_embeddings=128)
    models.tiny_model(folder / "chat", words, max_position_embeddings=128)
    (folder / "chat/chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    models.tiny_vision(folder / "tower", "vit")
    (folder / "sae").mkdir()
    weights = {"W_enc": torch.randn(16, 12), "b_enc": torch.zeros(12), "b_dec": torch.zeros(16)}
    save_file(weights, folder / "sae/sae_weights.safetensors")
    (folder / "sae/cfg.json").write_text(json.dumps({"d_in": 16, "hook_name": "blocks.0.hook_resid_post"}))


def write_texts(folder):
    for seed, (name, count) in enumerate({"corpus": 24, "held-out": 3, "validation": 3}.items()):
        corpora.write_jsonl(folder / f"{name}.jsonl", corpora.random_documents(seed, count, 50))
    (folder / "prompts.txt").write_text("w1 w2 w4 w1 w2 w4 w1\nw5 w6 w5 w6 w5\n")
    (folder / "sentences.conll").write_text("w20 O\nw1 B-X\nw30 O\n\nw2 B-X\nw40 O\n")
    (folder / "study.yaml").write_text(STUDY)
    write_task(folder / "reviews", "classification", 16, 6)
    write_task(folder / "similarity", "regression", 16, 6)
    (folder / "authors").mkdir()
    for seed, name in enumerate(("first", "second")):
        (tokens,) = corpora.random_documents(seed, 1, 200, alphabet=20)
        (folder / f"authors/{name}.txt").write_text(models.spell(tokens))
    for seed, split in enumerate(("train", "dev", "test")):
        planted.write_jsonl(folder / f"labelled/{split}.jsonl", planted.planted_texts(40, seed, (5, 10)))


def write_scans(folder):
    random = np.random.default_rng(0)
    mask = np.ones((2, 2, 2), np.uint8)
    mask[0, 0] = 0
    simulated_scans.write_nifti(folder / "mask.nii", mask)
    simulated_scans.write_nifti(folder / "atlas.nii", 1 + np.indices(mask.shape, np.int16)[0])
    vectors = (f"{word} {random.random():.2f} {random.random():.2f}\n" for word in simulated_scans.VOCABULARY)
    (folder / "vectors.txt").write_text("".join(vectors))
    (folder / "loudness").mkdir()
    for seed, story in enumerate(("first", "second", "third")):
        simulated_scans.write_events(folder / f"events/{story}.tsv", simulated_scans.story_words(seed, 40))
        simulated_scans.write_nifti(folder / f"scans/{story}.nii", random.normal(size=(2, 2, 2, 40)))
        np.save(folder / f"loudness/{story}.npy", random.normal(size=(40, 1)))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(commit):
    target = HERE / commit
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("inputs", "source"):
            (folder / part).mkdir()
        write_models(folder / "inputs")
        write_texts(folder / "inputs")
        write_scans(folder / "inputs")
        planted.write_photos(folder / "inputs/photos", 16)
        source = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
        subprocess.run(["tar", "-x", "-C", folder / "source"], input=source, check=True)

        run_program(folder, HERE / "program.py", *PARTS, source=folder / "source")
        target.mkdir()
        for part in PARTS:
            (target / f"{part}.json").write_text((folder / f"{part}.json").read_text())
        # The largest dictionary, so that MLflow's copy of each figure takes no room.
        with tarfile.open(target / "stored.tar.xz", "w:xz", preset=9) as archive:
            for part in ("inputs", "workspace"):
                archive.add(folder / part, part, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])

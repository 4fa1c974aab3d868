"""Each task on this machine's GPU against its result on a CPU. Without a GPU, against a second run on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.gpu.parts import PARTS, SHAPES, Setup, lacking_package

pytestmark = pytest.mark.slow

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# A bare GPU machine has none of these.
WITHOUT_SERVICES = "import sys, runpy; sys.modules.update(dict.fromkeys(['ray', 'duckdb', 'mlflow', 'faiss'])); "


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    """The tiny model, with each part's results on a CPU beside it."""
    folder = tmp_path_factory.mktemp("parts")
    program = WITHOUT_SERVICES + "runpy.run_module('tests.gpu.parts', run_name='__main__')"
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program, folder], env=on_cpu, cwd=Path(__file__).parents[2], check=True)
    return Setup(SHAPES["tiny"], folder)


@pytest.mark.parametrize("name", PARTS)
def test_a_part_gives_its_result_on_a_cpu(name, setup):
    try:
        results = PARTS[name](setup)
    except ModuleNotFoundError as error:
        pytest.skip(lacking_package(error))
    expected = np.load(setup.folder / f"{name}.npz")
    assert set(results) == set(expected)
    for key, values in results.items():
        scale = np.abs(expected[key]).max()
        np.testing.assert_allclose(np.asarray(values), expected[key], atol=5e-3 * scale, equal_nan=False, err_msg=key)


@needs_gpu
def test_a_model_is_on_the_gpu_and_has_no_kernels_from_the_hub(setup):
    from spanwise.tasks.models.causal import load_model

    assert (load_model(setup.model).device.type, load_model(setup.model).use_kernels) == ("cuda", False)


@needs_gpu
def test_a_pass_that_the_gpu_cannot_hold_is_halved():
    from spanwise.tasks.models.devices import PassSize, free_bytes

    bytes_a_token = free_bytes() // 1500
    size = PassSize(8192)
    size.run(lambda tokens: torch.empty(tokens * bytes_a_token, dtype=torch.uint8, device="cuda").numel())
    assert size.tokens == 1024

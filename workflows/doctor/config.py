"""The settings of `doctor`."""

from typing import Annotated

from pydantic import Field

from spanwise.workflows.config import COMMA_SEPARATED, WITHOUT_REPEATS, Text
from spanwise.workflows.settings import MODEL, HostedConfig


class DoctorConfig(HostedConfig):
    """Check what each node has and lacks, before a long job: versions, GPUs that work, the workspace and models."""

    address: Text | None = Field(
        None, description="A Ray cluster, as HOST:PORT or auto. Default: RAY_ADDRESS, else only this machine."
    )
    models: Annotated[list[Text], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [], description=f"Models that the job will load, each {MODEL}. No weights are downloaded."
    )
    start_nodes: bool = Field(False, description="Have an autoscaler start a CPU node and a GPU node, and check them.")

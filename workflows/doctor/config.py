"""The settings of `doctor`."""

from pydantic import Field

from spanwise.workflows.config import CLUSTER, Names, Text
from spanwise.workflows.settings import MODEL, HostedConfig


class DoctorConfig(HostedConfig):
    """Check what each node has and lacks, before a long job: versions, GPUs that work, the workspace and models."""

    address: Text | None = Field(None, description=f"{CLUSTER}. Default: RAY_ADDRESS, else only this machine.")
    models: Names = Field([], description=f"Models that the job will load, each {MODEL}. No weights are downloaded.")
    start_nodes: bool = Field(False, description="Have an autoscaler start a CPU node and a GPU node, and check them.")

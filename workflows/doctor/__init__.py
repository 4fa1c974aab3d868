"""`doctor`: what each node has and lacks."""

from spanwise.workflows.doctor.config import DoctorConfig
from spanwise.workflows.spec import Command

SPEC = Command("doctor", DoctorConfig, run="run:doctor", view="view:show")

"""`run`: several workflows as one study."""

from spanwise.workflows.spec import Command
from spanwise.workflows.study.config import StudyConfig
from spanwise.workflows.study.tables import STUDY_STEPS

SPEC = Command(
    "run", StudyConfig, run="run:run", view="view:show", subject="Study", tables=[STUDY_STEPS], headline=STUDY_STEPS
)

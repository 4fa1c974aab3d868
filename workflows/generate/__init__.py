"""`generate`: speculative decoding, on Ray or with a model that is already loaded."""

from spanwise.workflows.distill import MATCHER
from spanwise.workflows.generate.config import GenerateConfig
from spanwise.workflows.generate.tables import DRAFT_SPANS, GENERATION_SCORES, GENERATIONS
from spanwise.workflows.index import INDEX
from spanwise.workflows.spec import Pairing, Reference, Workflow

_SPEEDS = {"tokens a pass": "tokens / forward_passes", "tokens a second": "tokens / seconds"}

SPEC = Workflow(
    "generate",
    GenerateConfig,
    run="run:generate",
    view="view:show",
    subject="GIM drafting",
    findings="findings:findings",
    figures=["speed-up"],
    pairings=[
        Pairing(measure, GENERATIONS, value, ["prompt_id"], ["dataset", "draft", "lookup_tokens"], ["lookup_tokens"])
        for measure, value in _SPEEDS.items()
    ],
    tables=[GENERATIONS, GENERATION_SCORES, DRAFT_SPANS],
    headline=GENERATION_SCORES,
    evidence="view:evidence",
    needs=[Reference(INDEX, ["index"]), Reference(MATCHER, ["matcher"])],
)

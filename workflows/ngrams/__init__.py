"""`ngrams`: the most frequent n-grams of an index."""

from spanwise.workflows.index import INDEX
from spanwise.workflows.ngrams.config import NgramsConfig
from spanwise.workflows.ngrams.tables import TOP_NGRAMS
from spanwise.workflows.spec import Reference, Workflow

SPEC = Workflow(
    "ngrams",
    NgramsConfig,
    run="run:ngrams",
    view="view:show",
    subject="N-grams",
    findings="findings:findings",
    tables=[TOP_NGRAMS],
    headline=TOP_NGRAMS,
    needs=[Reference(INDEX, ["index"])],
)

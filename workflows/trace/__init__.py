"""`trace`: find the spans of texts that occur verbatim in an index."""

from spanwise.workflows.index import INDEX
from spanwise.workflows.spec import Pairing, Reference, Workflow
from spanwise.workflows.trace.config import TraceConfig
from spanwise.workflows.trace.tables import TRACE_DOCUMENTS, TRACE_SCORES, TRACE_TEXTS, TRACES

SPEC = Workflow(
    "trace",
    TraceConfig,
    run="run:trace",
    view="view:show",
    subject="Tracing",
    findings="findings:findings",
    pairings=[Pairing("coverage", TRACE_SCORES, "coverage", ["item"], ["dataset"])],
    tables=[TRACES, TRACE_SCORES, TRACE_DOCUMENTS, TRACE_TEXTS],
    headline=TRACE_SCORES,
    evidence="exhibits:evidence",
    needs=[Reference(INDEX, ["index"])],
)

"""`audit`: which items of benchmarks are in a corpus, and where."""

from spanwise.workflows.audit import tables
from spanwise.workflows.audit.config import AuditConfig
from spanwise.workflows.index import INDEX
from spanwise.workflows.spec import Pairing, Reference, Workflow, tables_in

SPEC = Workflow(
    "audit",
    AuditConfig,
    run="run:audit",
    view="view:show",
    subject="Contamination",
    findings="findings:findings",
    figures=["verdicts"],
    pairings=[Pairing("share contaminated", tables.AUDIT_ITEMS, "verdict = 'contaminated'", ["item"], ["dataset"])],
    tables=tables_in(tables),
    headline=tables.AUDIT_RATES,
    evidence="view:evidence",
    needs=[Reference(INDEX, ["index"])],
)

"""`audit`: which items of benchmarks are in a corpus, and where."""

from spanwise.workflows.audit import tables
from spanwise.workflows.audit.config import AuditConfig
from spanwise.workflows.index import INDEX
from spanwise.workflows.spec import Reference, Workflow, tables_in

SPEC = Workflow(
    "audit",
    AuditConfig,
    run="run:audit",
    view="view:show",
    tables=tables_in(tables),
    headline=tables.AUDIT_RATES,
    evidence="view:evidence",
    needs=[Reference(INDEX, ["index"])],
)

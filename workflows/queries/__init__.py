"""`count`, `search` and `explain`: questions that record no run."""

from spanwise.workflows.queries.config import CountConfig, ExplainConfig, SearchConfig
from spanwise.workflows.spec import Command

SPEC = (
    Command("count", CountConfig, run="lookup:count", view="view:show_count"),
    Command("search", SearchConfig, run="lookup:search", view="view:show_search"),
    Command("explain", ExplainConfig, run="explain:explain", view="view:show_explanation"),
)

"""The commands that look at a workspace and look after it."""

from spanwise.workflows.admin import config
from spanwise.workflows.spec import Command

SPEC = (
    Command("runs", config.RunsConfig, run="browse:runs", view="view:show_runs"),
    Command("sql", config.SqlConfig, run="browse:sql", view="view:show_rows"),
    Command("ui", config.UiConfig, run="browse:ui", local=True),
    Command("verify", config.VerifyConfig, run="verify:verify", view="view:show_verification"),
    Command("usage", config.UsageConfig, run="removal:usage", view="view:show_usage"),
    Command("remove", config.RemoveConfig, run="removal:remove", view="view:show_removal"),
)

"""The commands, each a config class and the function that takes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, get_origin

from spanwise.workflows import configs, managing
from spanwise.workflows.agreement.config import AgreementConfig
from spanwise.workflows.concepts.config import ConceptsConfig, DetectConfig
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.engine.config import Config
from spanwise.workflows.finetune.config import FinetuneConfig
from spanwise.workflows.generate.config import GenerateConfig
from spanwise.workflows.style.config import StyleConfig


@dataclass(frozen=True)
class Command:
    name: str
    config: type[Config]
    module: str  # In `workflows`, with a function of the command's name. It is imported only to be run.

    def run(self, values: Mapping[str, Any]) -> Any:
        config = self.config.parse(values)
        return getattr(import_module(f"spanwise.workflows.{self.module}"), self.name)(config)

    def takes_many(self, argument: str) -> bool:
        return get_origin(self.config.model_fields[argument].annotation) is list

    def settings(self) -> list[str]:
        """Return the keys that are not arguments, the command's own before those that it shares."""
        owners = [vars(owner).get("__annotations__", {}) for owner in self.config.__mro__]
        keys = dict.fromkeys(key for owned in owners for key in owned if key in self.config.model_fields)
        return [key for key in keys if key not in self.config.arguments]


COMMANDS = {
    command.name: command
    for command in (
        Command("index", configs.IndexConfig, "index.run"),
        Command("count", configs.CountConfig, "queries.lookup"),
        Command("search", configs.SearchConfig, "queries.lookup"),
        Command("explain", configs.ExplainConfig, "queries.explain"),
        Command("distill", configs.DistillConfig, "distill.run"),
        Command("embed", configs.EmbedConfig, "embed.run"),
        Command("evaluate", configs.EvaluateConfig, "evaluate.run"),
        Command("trace", configs.TraceConfig, "trace.run"),
        Command("generate", GenerateConfig, "generate.run"),
        Command("agreement", AgreementConfig, "agreement.run"),
        Command("finetune", FinetuneConfig, "finetune.run"),
        Command("style", StyleConfig, "style.run"),
        Command("concepts", ConceptsConfig, "concepts.run"),
        Command("detect", DetectConfig, "detect.run"),
        Command("encode", EncodeConfig, "encode.run"),
        Command("run", managing.StudyConfig, "study.run"),
        Command("submit", managing.SubmitConfig, "submit.run"),
        Command("jobs", managing.JobsConfig, "submit.run"),
        Command("runs", managing.RunsConfig, "admin.browse"),
        Command("sql", managing.SqlConfig, "admin.browse"),
        Command("report", managing.ReportConfig, "admin.report"),
        Command("ui", managing.UiConfig, "admin.browse"),
        Command("verify", managing.VerifyConfig, "admin.verify"),
        Command("usage", managing.UsageConfig, "admin.removal"),
        Command("remove", managing.RemoveConfig, "admin.removal"),
        Command("demo", managing.DemoConfig, "demo.run"),
    )
}

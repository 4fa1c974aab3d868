"""`demo`: the tour, on real input that every machine has."""

from spanwise.workflows.demo.config import DemoConfig
from spanwise.workflows.spec import Command

SPEC = Command("demo", DemoConfig, run="run:demo", view="view:show")

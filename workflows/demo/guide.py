"""What the tour says on its way: each step's result as soon as there is one, and how long is left."""

from collections.abc import Mapping

from spanwise.tasks.gim.predict.explanation import Explanation
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.display import counted, plain_console
from spanwise.workflows.queries.view import show_explanation
from spanwise.workflows.registry import find_command
from spanwise.workflows.report.view import section_of, show_findings
from spanwise.workflows.study.plan import Step
from spanwise.workflows.study.steps import StepResult

PROMPT = "def read_config(path):\n    try:\n        return load(path)\n    except FileNotFoundError:\n        raise"

# Each step's seconds on two cores, which only the estimate of the time left rests on.
_USUAL_SECONDS = {
    "index": 4,
    "trace": 1,
    "audit": 1,
    "ngrams": 2,
    "distill": 38,
    "embed": 5,
    "evaluate": 6,
    "generate": 8,
    "agreement": 13,
    "finetune": 40,
    "style": 52,
    "concepts": 7,
    "detect": 1,
    "encode": 3,
}


class Guide:
    """Prints to standard error, like the progress bars. `explanation` is there once the index is."""

    explanation: Explanation

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._console = plain_console(stderr=True)
        self._seconds: dict[str, float] = {}

    def after(self, step: Step, outcome: StepResult) -> None:
        """Show what a step found."""
        if outcome.exit_code != 0:
            return
        self._seconds[step.command] = outcome.seconds
        self._console.print()
        show_findings(self._console, section_of(self._workspace, outcome.result["run_id"]))
        if step.command == "index":
            settings = {"text": PROMPT, "index": step.name, "top": 2, "spans": 2, "workspace": self._workspace}
            self.explanation = run_command(find_command("explain"), settings)
            self._console.print("\nOne prediction, and the spans behind it\n", style="bold underline")
            show_explanation(self._console, self.explanation)
        if steps := len(_USUAL_SECONDS) - len(self._seconds):
            minutes = max(1, round(seconds_left(self._seconds) / 60))
            self._console.print(f"\nLeft: {counted(steps, 'step')}, about {counted(minutes, 'minute')}.\n", style="dim")


def seconds_left(taken: Mapping[str, float]) -> float:
    """Return how long the other steps will take. The pace so far counts for more, the more of the tour is done."""
    usual = sum(_USUAL_SECONDS.values())
    left = usual - sum(_USUAL_SECONDS[command] for command in taken)
    return left * (sum(taken.values()) + left) / usual

"""What `detect` has found, for the report: passages with their spans, or images under heat maps."""

from collections.abc import Sequence

from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.concepts.diagnostics.gallery import heat_maps
from spanwise.tasks.concepts.inference.detection import EXHIBITS
from spanwise.tasks.concepts.inference.exhibits import MOST_PICKED, is_picked, strongest
from spanwise.tasks.rows import Row, batches
from spanwise.workflows.detect.tables import DETECTION_PASSAGES
from spanwise.workflows.engine.job import Job

_IMAGES_IN_A_FIGURE = 12


def draw(job: Job, outputs: Sequence[Output], patterns: Sequence[str], images: Sequence[InputFile]) -> None:
    """Keep the documents that `patterns` pick, or else the strongest. `images` are the files, if they are images."""
    exhibits: list[Row] = []
    for output in (output for output in outputs if EXHIBITS in output.files):
        rows = exhibits + output.read_table(EXHIBITS).to_pylist()
        exhibits = [row for row in rows if is_picked(row["document"], patterns)] if patterns else strongest(rows)
        if len(exhibits) > MOST_PICKED:
            job.warn(f"--draw picks more than a report holds, so only the first {MOST_PICKED} findings are drawn.")
            del exhibits[MOST_PICKED:]
            break
    else:
        if unmatched := [each for each in patterns if not any(is_picked(row["document"], [each]) for row in exhibits)]:
            job.warn(f"--draw {unmatched[0]} matches no document. The table detection_scores has their ids.")
    if not images:
        job.publish(DETECTION_PASSAGES, exhibits)
        return
    paths = {file.name: file.location.uri for file in images}
    for number, shown in enumerate(batches(exhibits, _IMAGES_IN_A_FIGURE), 1):
        job.figure(f"heat-maps-{number}", heat_maps([row | {"content": paths[row["document"]]} for row in shown]))

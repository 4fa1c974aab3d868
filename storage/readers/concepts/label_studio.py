"""Label Studio's full export, as the records that a table of spans and labels has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spanwise.storage.readers.formats.records import LeftOut, Record


def is_label_studio(records: Sequence[Record]) -> bool:
    """Return whether `records` are tasks, each with its data and its annotations."""
    fields = records[0].fields if records else {}
    return isinstance(fields.get("data"), dict) and isinstance(fields.get("annotations"), list)


def flat_record(record: Record, labelled: bool) -> Record:
    """Return a task's data beside its `spans` and `labels`: those of its ground truth, or of its first annotation."""
    try:
        task = record.fields
        fields = {"id": task.get("id")} | task["data"]
        if not labelled:
            return replace(record, fields=fields)
        finished = [each for each in task["annotations"] if not each.get("was_cancelled")]
        if not finished:
            raise LeftOut("unlabelled")
        chosen = next((each for each in finished if each.get("ground_truth")), finished[0])
        values: list[dict[str, Any]] = [result["value"] for result in chosen["result"] if "value" in result]
        spans = [value for value in values if "start" in value and "labels" in value]
        labels = [choice for value in values if "start" not in value for choice in value.get("choices", ())]
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is not a task as Label Studio exports one, with data and annotations") from None
    return replace(record, fields=fields | {"spans": spans, "labels": labels})

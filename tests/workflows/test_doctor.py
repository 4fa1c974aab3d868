"""`doctor` on this machine. The tests of clusters run it on nodes."""

from dataclasses import replace

import spanwise
from spanwise.storage.filesystem.location import Location
from spanwise.workflows.doctor import checks


def troubles(findings):
    return {finding.check: (finding.status, finding.detail) for finding in findings if finding.status != "ok"}


def test_a_sound_machine_passes_and_nothing_is_left_behind(tiny_model, tmp_path):
    diagnosis = spanwise.doctor(models=[str(tiny_model)], workspace=tmp_path / "new")
    (driver,) = diagnosis.nodes
    assert diagnosis.ok
    assert [each.check for each in driver.findings] == ["packages", "GPUs", "cache", f"model {tiny_model}", "workspace"]
    assert not list(tmp_path.iterdir())


def test_a_model_without_weights_and_a_workspace_that_cannot_be_written_are_errors(tiny_model, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny_model / "config.json").read_bytes())
    diagnosis = spanwise.doctor(models=[str(tmp_path)], workspace=tmp_path / "config.json/below")
    assert not diagnosis.ok
    assert {"workspace", f"model {tmp_path}"} <= troubles(diagnosis.nodes[0].findings).keys()


def test_a_node_is_told_how_it_differs_from_the_driver(tmp_path):
    expected = checks.Expected(["numpy>=1"], {"numpy": "1.0"}, Location.parse(tmp_path / "probe"), [])
    seen = troubles(checks.examine(expected, 99))
    assert {check: status for check, (status, _) in seen.items()} == {
        "packages": "warning",
        "GPUs": "error",
        "workspace": "error",
    }
    assert seen["packages"][1].endswith("but the driver has 1.0")
    lacking = replace(expected, requirements=["numpy<1", "no-such-package"])
    assert "no-such-package is needed, and it has none" in troubles(checks.examine(lacking, 0))["packages"][1]

from concurrent.futures import ThreadPoolExecutor

import pytest

from spanwise.storage.filesystem.location import Location


@pytest.mark.parametrize("listing", [Location.entries, Location.files_below])
def test_a_folder_that_comes_and_goes_is_listed_as_empty(tmp_path, listing):
    folder = tmp_path / "table"

    def come_and_go():
        for _ in range(1500):
            folder.mkdir()
            folder.rmdir()

    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(come_and_go)
        while not other.done():
            assert listing(Location.parse(folder)) == []
        other.result()

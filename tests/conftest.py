import threading

import pytest


@pytest.fixture(autouse=True)
def no_progress_monitor():
    """A bar in an earlier test leaves tqdm's thread behind, which takes steps every ten seconds."""
    for thread in threading.enumerate():
        if thread.name == "tqdm_monitor":
            thread.exit()

from contextlib import suppress

# A bar would leave a monitor thread behind, which takes steps in later tests every ten seconds.
with suppress(ModuleNotFoundError):  # The plugin's own tests also run without torch and tqdm.
    from tqdm import tqdm

    tqdm.monitor_interval = 0

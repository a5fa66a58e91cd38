import gc
import os
import signal

from hypothesis import HealthCheck, settings

# The matrices are small, so threads only get in each other's way. Child processes inherit this too.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

# Under nohup, child processes would ignore hang-ups too, and the tests that send one would never end.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# The same examples on every run. The first may have to wait for the kernels to compile.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # What has been imported lives to the end, and the collector would go through it all again and again.
    gc.freeze()

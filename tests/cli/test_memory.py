"""The command's own process keeps the memory that it frees."""

import subprocess
import sys

import pytest

BATCHES = """
import resource, sys
from unshift.cli.main import keep_freed_memory
if sys.argv[1] == "True":
    keep_freed_memory()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(20):
    activations = [b"1" * 2**23 for _ in range(4)]
    del activations
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets glibc's allocator")
def test_batches_after_the_first_page_no_memory_in():
    usual, kept = (int(subprocess.check_output([sys.executable, "-c", BATCHES, str(each)])) for each in (False, True))
    assert kept < usual / 5

"""Works round an abort of torch's own in the ranks that tests start (pytorch/pytorch#190489).

Gloo's threads outlive `destroy_process_group`, and need the GIL to drop the last collective's tensors. On a
busy machine one may get there only while Python is finalising, which aborts the process.
"""

import atexit
import sys
import time


@atexit.register
def let_gloo_finish():
    if "torch.distributed" in sys.modules:
        time.sleep(0.3)

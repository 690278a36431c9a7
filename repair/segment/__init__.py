"""Running nnU-Net v2 model folders."""

import os

# Without huge pages, Linux spends a third of a window's time faulting in fresh feature maps.
# torch reads this at its first allocation; other systems ignore it.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

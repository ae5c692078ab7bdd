"""The part of Longbrush that runs on the machine with the GPU."""

import sys

from longbrush_agent._compat import MODULES, NAMES
from longbrush_agent.contract.aliases import AliasFinder

sys.meta_path.insert(0, AliasFinder(__name__, MODULES, NAMES))

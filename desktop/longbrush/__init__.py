"""Longbrush's desktop: the window, the command line, and the core that both use."""

import sys

from longbrush._compat import MODULES, NAMES
from longbrush_agent.contract.aliases import AliasFinder

sys.meta_path.insert(0, AliasFinder(__name__, MODULES, NAMES))

import re
from pathlib import Path

from longbrush_agent.contract.errors import ErrorCode

ROOT = Path(__file__).parents[3]


def test_every_code_that_is_acted_on_is_one_that_can_be_raised():
    files = [path for top in ("desktop", "remote_agent") for path in (ROOT / top).rglob("*.py")]
    source = "".join(path.read_text("utf-8") for path in files if path.name != "_compat.py")
    assert set(ErrorCode) - set(re.findall(r'"(\w+)"(?:,| if| else|\n)', source)) == set()
    assert re.findall(r'\bcode (?:==|!=|in|not in) \(?"[a-z_]+"', source) == []

"""Expanding a template by seed, and finding beforehand the wildcards that it can reach."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.expansion import Expansion as Expansion
from longbrush_agent.contract.prompt.expansion import WildcardLines as WildcardLines
from longbrush_agent.contract.prompt.picks import Pick as Pick
from longbrush_agent.contract.prompt.picks import by_seed as by_seed
from longbrush_agent.contract.prompt.picks import every_combination as every_combination
from longbrush_agent.contract.prompt.picks import every_pick
from longbrush_agent.contract.prompt.picks import in_turn as in_turn
from longbrush_agent.contract.prompt.template import (
    ChoiceNode,
    Nodes,
    Variable,
    Wildcard,
    every_node,
    parse_template,
)
from longbrush_agent.contract.prompt.text import Text

MAX_WILDCARD_DEPTH = 32
MAX_FROZEN_CHARS = 16_000_000  # of the wildcards that one prompt can reach
MAX_BUILT_NAMES = 10_000  # ways in which choices and variables can build their names


def expand(
    prompt: str, negative: str, lines: WildcardLines, seed: int, bare_choices: bool = False
) -> tuple[str, str]:
    """Expand a prompt and a negative prompt by seed. Without `bare_choices`, `{a}` is text."""
    expansion = Expansion(lines, by_seed(seed), bare_choices)
    return expansion.expand(prompt).chars, expansion.expand(negative).chars


def min_combinations(typed: str, lines: WildcardLines) -> int:
    """Return a quick lower bound on a template's combinations, from its outermost choices."""
    ways = 1
    for node in parse_template(typed).nodes:
        if not isinstance(node, Wildcard | ChoiceNode) or node.sampler in ("~", "@"):
            continue
        if isinstance(node, Wildcard):
            ways *= len(lines.get(node.name, ())) or 1
        elif node.most != 0:
            ways *= sum(map(bool, node.weights)) or 1
    return ways


def wildcards_in(text: str) -> list[Wildcard]:
    nodes = parse_template(text).nodes if "__" in text else ()
    return [node for node in every_node(nodes) if isinstance(node, Wildcard)]


class WildcardCollector:
    """A collector of the lines of every wildcard that some texts can reach, with any seed.

    A name built from variables is tried with every value that they are assigned anywhere."""

    def __init__(self, look_up: Callable[[str], tuple[str, ...]]) -> None:
        self._look_up = look_up
        self._depths: dict[str, int] = {}
        self._chars = 0
        self._values: dict[str, dict[str, Nodes]] = {}  # by variable, and by the text that sets it
        self._built: dict[str, tuple[Wildcard, str]] = {}  # with the wildcard that uses it, if any
        self._dirty = False  # new values or built names, since the names were last tried
        self.lines: WildcardLines = {}
        self.unknown: dict[str, str] = {}  # each name, and the wildcard that uses it, if any

    def add(self, texts: Iterable[str], path: tuple[str, ...] = ()) -> int:
        """Collect the wildcards in these texts, and return their nesting depth."""
        depth = self._add(texts, path)
        self._try_built_names()
        return depth

    def follow(self, wildcard: Wildcard, path: tuple[str, ...] = ()) -> int:
        depth = self._follow(wildcard, path)
        self._try_built_names()
        return depth

    def note_variables(self, text: str) -> None:
        """Record the values that a text assigns to variables. `add` does this itself."""
        for node in every_node(parse_template(text).nodes if "=" in text else ()):
            if isinstance(node, Variable) and "=" in node.sign:
                self._values.setdefault(node.name, {})[node.whole.chars] = node.value
                self._dirty = True

    def _add(self, texts: Iterable[str], path: tuple[str, ...]) -> int:
        depth = 0
        for text in (each for each in texts if "__" in each or "${" in each):
            self.note_variables(text)
            for wildcard in wildcards_in(text):
                depth = max(depth, self._follow(wildcard, path))
        return depth

    def _follow(self, wildcard: Wildcard, path: tuple[str, ...]) -> int:
        user = path[-1] if path else ""
        if wildcard.path:
            self._built.setdefault(wildcard.whole.chars, (wildcard, user))
            self._dirty = True
            return 1
        depth = self._read(wildcard.name, path)
        if wildcard.name not in self.lines and not wildcard.glued:
            self.unknown.setdefault(wildcard.name, user)
        return depth

    def _read(self, name: str, path: tuple[str, ...]) -> int:
        if name in path:
            between = ", ".join(f"__{each}__" for each in path[path.index(name) + 1 :])
            through = f", through {between}" if between else ""
            message = f"The wildcard __{name}__ refers to itself{through}."
            raise LongbrushError("bad_wildcard", message, "Take that line out of its file.")
        if len(path) + self._depths.get(name, 1) > MAX_WILDCARD_DEPTH:
            message = f"The wildcard __{path[0]}__ goes more than {MAX_WILDCARD_DEPTH} files deep."
            raise LongbrushError("bad_wildcard", message, "Join some of its files.")
        if name not in self._depths:
            lines = self._look_up(name)
            self._chars += sum(map(len, lines))
            if self._chars > MAX_FROZEN_CHARS:
                message = f"With __{name}__ the wildcards pass {MAX_FROZEN_CHARS:,} characters."
                raise LongbrushError("bad_wildcard", message, "Use fewer or shorter files.")
            self._depths[name] = 1 + self._add(lines, (*path, name))
            self.lines |= {name: lines} if lines else {}
        return self._depths[name]

    def _try_built_names(self) -> None:
        """Resolve built names repeatedly, since their lines may add more values and names."""
        for _ in range(MAX_WILDCARD_DEPTH):
            if not self._dirty:
                return
            self._dirty, search = False, _NameSearch(self.lines, self._values)
            for wildcard, user in list(self._built.values()):
                is_certain = not any(isinstance(n, Variable) for n in every_node(wildcard.path))
                for name in search.names_of(wildcard):
                    known = len(self.lines)
                    self._read(name, ())
                    self._dirty |= len(self.lines) > known
                    if is_certain and name not in self.lines and not wildcard.glued:
                        self.unknown.setdefault(name, user)
        message = f"Wildcards with built names go more than {MAX_WILDCARD_DEPTH} files deep."
        raise LongbrushError("bad_wildcard", message, "Join some of their files.")


class _NameSearch(Expansion):
    """An expansion that lists every name a wildcard can have, trying each value of a variable."""

    def __init__(
        self, lines: Mapping[str, Sequence[str]], values: dict[str, dict[str, Nodes]]
    ) -> None:
        super().__init__(lines, in_turn(0))
        self._values = {name: [*each.values()] for name, each in values.items()}
        self._ways = self._all_work = 0

    def names_of(self, wildcard: Wildcard) -> list[str]:
        names = []
        for self._picker in every_pick():
            self._work, self.spans = 0, []
            names.append(self._name(wildcard, 0)[0])
            self._ways, self._all_work = self._ways + 1, self._all_work + self._work
            if self._ways > MAX_BUILT_NAMES or self._all_work > 100 * MAX_BUILT_NAMES:
                message = (
                    f"With {wildcard.whole.chars[:60]} the wildcards' names can be built in more "
                    f"than {MAX_BUILT_NAMES:,} ways."
                )
                raise LongbrushError("bad_wildcard", message, "Use a * in place of some parts.")
        return names

    def _assignment(self, node: Variable, level: int) -> Text:
        return Text("", [])

    def _use(self, node: Variable, level: int) -> Text:
        values = self._values.get(node.name, [])
        at = self._pick(len(values) + (node.sign == ":") or 1, None)
        if at == len(values):
            return self._sequence(node.value, level)
        text = self._sequence(value := values.pop(at), level)  # a value is not built from itself
        values.insert(at, value)
        return text

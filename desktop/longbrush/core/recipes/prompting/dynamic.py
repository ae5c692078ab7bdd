"""A prompt with its styles applied and its wildcards read, which any seed can expand."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from longbrush.core.library.library import Library
from longbrush.core.library.prompts.styles import Styles, apply_style
from longbrush.core.library.prompts.wildcards import WildcardCatalog, Wildcards
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.prompt.expand import (
    Expansion,
    Pick,
    WildcardCollector,
    WildcardLines,
    by_seed,
)
from longbrush_agent.contract.prompt.template import (
    Variable,
    Wildcard,
    every_node,
    is_plain,
    parse_template,
)
from longbrush_agent.contract.prompt.text import Span, Text
from longbrush_agent.contract.recipe import check_prompt

IN_NEGATIVE = "In the negative prompt: "


@dataclass(frozen=True)
class DynamicPrompt:
    prompt: str
    negative: str
    wildcards: WildcardLines
    warnings: tuple[str, ...]

    @property
    def has_choices(self) -> bool:
        nodes = (n for text in (self.prompt, self.negative) for n in parse_template(text).nodes)
        return bool(self.wildcards) or any(
            not isinstance(n, Text) and (not isinstance(n, Wildcard) or n.path) for n in nodes
        )

    def expand(self, seed: int, warnings: list[str]) -> tuple[str, str]:
        """Return the prompt and the negative prompt for one seed."""
        return self.expand_with(by_seed(seed), warnings)

    def expand_with(self, pick: Pick, warnings: list[str]) -> tuple[str, str]:
        expansion, texts = Expansion(self.wildcards, pick), []
        for text in (self.prompt, self.negative):
            texts.append(expansion.expand(text).chars)
            warnings += [span.message for span in expansion.spans]
        return texts[0], texts[1]

    def text_fragments(self, negative: bool = False) -> Iterator[str]:
        """Yield every run of plain text that any seed could put in the prompt."""
        collector = WildcardCollector(lambda name: self.wildcards.get(name, ()))
        collector.note_variables(self.prompt)
        collector.add([top := self.negative if negative else self.prompt])
        for text in (top, *(line for lines in collector.lines.values() for line in lines)):
            if "{" in text or "__" in text:
                nodes = every_node(parse_template(text).nodes)
                yield from (node.chars for node in nodes if isinstance(node, Text))
            else:
                yield text


class PromptCompiler:
    """Applies styles and loads wildcards, from a single scan of the wildcard folders."""

    def __init__(self, library: Library, wildcards: Wildcards | None = None) -> None:
        self._styles = Styles(library.database)
        self._wildcards = wildcards or Wildcards(library.database)

    @functools.cached_property
    def catalog(self) -> WildcardCatalog:
        return self._wildcards.catalog()

    def with_styles(self, prompt: str, negative: str, names: Iterable[str]) -> tuple[str, str]:
        for style in map(self._styles.find, names):
            prompt = apply_style(prompt, style.prompt)
            negative = apply_style(negative, style.negative)
            check_prompt(prompt)
            check_prompt(negative, "negative prompt")
        return prompt, negative

    def wildcard_collector(self) -> WildcardCollector:
        return WildcardCollector(lambda name: self.catalog.lines(name))

    def compile(self, prompt: str, negative: str = "", styles: Iterable[str] = ()) -> DynamicPrompt:
        check_prompt(prompt)
        check_prompt(negative, "negative prompt")
        prompt, negative = self.with_styles(prompt, negative, styles)
        if is_plain(prompt) and is_plain(negative):
            return DynamicPrompt(prompt, negative, {}, ())
        warnings = []
        for text, label in ((prompt, ""), (negative, IN_NEGATIVE)):
            for span in filter(lambda each: each.message, parse_template(text).spans):
                if span.kind == "error":
                    raise LongbrushError("bad_prompt", label + span.message)
                warnings.append(label + span.message)
        collector = self.wildcard_collector()
        collector.add((prompt, negative))
        if asked := [*collector.lines, *collector.unknown]:
            warnings += self.catalog.warnings(asked)
        if collector.unknown:
            warnings += [self.catalog.why_unknown(*each) for each in collector.unknown.items()]
            warnings += self.catalog.problems[:3]  # which may be why
        return DynamicPrompt(prompt, negative, collector.lines, tuple(dict.fromkeys(warnings)))


def placeholder_spans(text: str) -> list[Span]:
    """Return the spans of the wildcards and variables, which expansion replaces."""
    return [
        node.whole.span(0, len(node.whole.chars), "choice")
        for node in every_node(parse_template(text).nodes)
        if isinstance(node, Wildcard) or (isinstance(node, Variable) and "=" not in node.sign)
    ]

"""Caches the validation of a job file's rows.

A row that differs from a validated one only in its words and seed needs no check of its own,
which makes a long file about ten times as quick to read.
"""

import functools
import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from longbrush.core.bulk.txt2img import split_job
from longbrush.core.library.library import Library
from longbrush.core.library.models.known import KnownModel
from longbrush.core.library.prompts.styles import Style, Styles, apply_style
from longbrush.core.recipes.prompting.adapters import AdapterResolver
from longbrush.core.recipes.request import RANDOM_SEED, Request, chosen_seed
from longbrush_agent.contract.plan import Plan
from longbrush_agent.contract.prompt.emphasis import BREAK
from longbrush_agent.contract.prompt.parse import parse_prompt
from longbrush_agent.contract.prompt.template import is_plain
from longbrush_agent.contract.recipe import MAX_PROMPT_CHARS, MAX_SEED

MAX_REMEMBERED = 20_000
# A simple prompt has words, brackets up to three deep with modest weights, BREAK and LoRA tags.
# Its words cannot earn an error or a warning.
_WORDS = (
    r"[^()\[\]{}<>:#|\\$&_AB\0\ud800-\udfff]++"
    r"|A(?!ND\b)|B(?!REAK\b)|_(?!_)|&(?!lt;)|: (?=[^\W\d])|\\[()]"
)
_TAG = r"<lora:(?:[^<>{}#\\_\0\ud800-\udfff]|_(?!_)){1,400}+>"
_NESTED = functools.reduce(
    lambda inner, _: rf"{_WORDS}|\((?:{inner})*+(?:: ?[0-3](?:\.\d+)?)?\)|\[(?:{inner})*+\]",
    range(3),
    _WORDS,
)
_COLON = r"(?<!(?i:lora|lyco))(?<!embedding):(?![\s\d.+-]*+(?:<|\Z))"  # as in 16:9, or :d
_SIMPLE = re.compile(rf"(?:{_NESTED}|(?<!\w)BREAK|{_TAG}|{_COLON})*+")
_BREAK = re.compile(r"\bBREAK\b")
_SPLIT_WORD = re.compile(r"\w(?:[()\[\]]|:[ \d.]+\)|<[^<>]*>)++\w")  # its parts may join again
_TAGS = re.compile(_TAG)


class _CachedSettings(NamedTuple):
    styles: tuple[Style, ...]
    model: KnownModel
    plans: dict[object, Plan]  # by the syntax of both prompts


class ValidationCache:
    def __init__(self, library: Library, base: Request) -> None:
        self._library, self._base = library, base
        self._style = functools.cache(Styles(library.database).find)
        self._settings: dict[bytes, _CachedSettings] = {}
        self._remembered = 0
        self._embeddings: re.Pattern[str] | None = None
        self._negative_syntax = functools.lru_cache(64)(self._syntax)

    def lookup(self, values: dict[str, Any], before: int) -> tuple[Plan, KnownModel] | None:
        """Return a row's plan and model if one like it was checked. `before` counts pictures."""
        if not (job := split_job(values)) or not (known := self._settings.get(job.settings)):
            return None
        prompt, negative = job.prompt, self._base.negative if job.negative is None else job.negative
        for style in known.styles:
            prompt = apply_style(prompt, style.prompt)
            negative = apply_style(negative, style.negative)
        plan = known.plans.get((self._syntax(prompt), self._negative_syntax(negative)))
        seed = job.seed
        if seed is None:
            seed = RANDOM_SEED if self._base.seed == RANDOM_SEED else self._base.seed + before
        if plan is None or not 0 <= (seed := chosen_seed(seed)) <= MAX_SEED - plan.count:
            return None
        recipe = replace(plan.recipe, prompt=prompt, negative=negative, seed=seed)
        return Plan(recipe, plan.count), known.model

    def remember(
        self, values: dict[str, Any], request: Request, plan: Plan, model: KnownModel
    ) -> None:
        """Cache the plan from a row's full validation. The plan must have no choices."""
        texts = plan.recipe.prompt, plan.recipe.negative
        if not (job := split_job(values)) or request.variations:
            return
        if "weights" not in model.family.abilities and any(map(_has_idle_brackets, texts)):
            return  # the next one's brackets may earn the warning that these did not
        if self._remembered == 0:
            resolver = AdapterResolver(self._library.models.of_kind, model)
            self._embeddings = resolver.embedding_pattern if resolver.embeddings else None
        # Long texts count for more, so that memory stays bounded.
        self._remembered += 1 + (len(job.settings) + sum(map(len, texts))) // 1000
        if self._remembered > MAX_REMEMBERED:
            self._settings, self._remembered = {}, 1
        first = _CachedSettings(tuple(map(self._style, request.styles)), model, {})
        self._settings.setdefault(job.settings, first).plans[tuple(map(self._syntax, texts))] = plan

    def _syntax(self, text: str) -> object:
        """Return a cache key: the syntax of a simple prompt, or the whole text of any other."""
        if len(text) > MAX_PROMPT_CHARS or not (_SIMPLE.fullmatch(text) and is_plain(text)):
            return text
        if self._embeddings and _SPLIT_WORD.search(text):
            return text
        tags = tuple(_TAGS.findall(text)) if "<" in text else ()
        words = _TAGS.sub("", text) if tags else text
        named = self._embeddings.findall(words.replace("\\", "")) if self._embeddings else ()
        has_break = "BREAK" in words and _BREAK.search(words) is not None
        return tags, tuple(named), _has_brackets(words), has_break, not text.strip()


def _has_brackets(text: str) -> bool:
    return "[" in text or text.count("(") > text.count("\\(")


def _has_idle_brackets(text: str) -> bool:
    """Whether the text has brackets whose weights all come to 1."""
    runs = parse_prompt(text).runs
    return _has_brackets(text) and all(run == BREAK or run[1] == 1 for run in runs)

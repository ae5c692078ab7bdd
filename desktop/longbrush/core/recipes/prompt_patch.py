"""Carrying a change in a restored prompt over to the user's edited copy of it."""

import difflib
import re

from longbrush_agent.contract.prompt.parse import ends_in_comment

_TOKEN = re.compile(r"<[^<>]*>|[\w-]+|\S")


def patch_prompt(before: str, after: str, edited: str) -> str:
    """Apply the renamed and added LoRA tags and embeddings between two restores to `edited`."""
    if edited == before:
        return after
    old, new = [*_TOKEN.finditer(before)], [*_TOKEN.finditer(after)]
    changes = difflib.SequenceMatcher(None, [x[0] for x in old], [x[0] for x in new])
    added = []
    for change, old_start, old_end, new_start, new_end in changes.get_opcodes():
        gone, come = old[old_start:old_end], new[new_start:new_end]
        if change == "equal" or not come:
            continue
        if gone and len(gone) != len(come) and not come[0][0].startswith("<"):  # several words
            edited = _rename(edited, _span(before, gone), _span(after, come))
        else:
            for first, second in zip(gone, come, strict=False):
                edited = _rename(edited, first[0], second[0])
            added += [each[0] for each in come[len(gone) :]]
    added = [tag for tag in added if _without_weight(tag) not in edited]
    joint = "\n" if ends_in_comment(edited) else " "
    return joint.join(filter(None, [edited, " ".join(added)]))


def _span(text: str, tokens: list[re.Match[str]]) -> str:
    return text[tokens[0].start() : tokens[-1].end()]


def _without_weight(token: str) -> str:
    start = re.match(r"<[^:]*:[^:>]*[:>]", token)
    return start[0] if start else token


def _rename(text: str, old: str, new: str) -> str:
    """Replace a word, or a tag's name. The user may have changed the tag's weight."""
    if old.startswith("<"):
        return text.replace(_without_weight(old), _without_weight(new))
    return re.sub(rf"(?<![\w-])(?<!lora:){re.escape(old)}(?![\w-])", lambda _: new, text)

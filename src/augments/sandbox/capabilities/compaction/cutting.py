"""Choose what a compaction keeps. It cuts only between whole groups of reasoning, calls and results."""

from collections.abc import Sequence
from dataclasses import dataclass

from augments.core.events import Item, text_of
from augments.core.services import NOTICE
from augments.core.text import clip
from augments.core.tokens import count

SUMMARY = (
    f"{NOTICE}The conversation grew too long, and its earlier part was replaced by the notes below. Work that they "
    "list as finished is finished: do not do it again. search_history finds the original text.\n\n"
)

_RELOAD = "\n\nA skill that was loaded did not fit here. If you still need it, call load_skill again."
Group = list[Item]

_RECENT, _LAST, _KEPT, _NOTES = 0.3, 0.45, 0.75, 0.15
"""Fractions of the token budget for: recent turns, a large last turn, turns and skills together, and the summary."""
_MAX_NOTES = 4000


@dataclass(frozen=True)
class Plan:
    opening: list[Item]
    """Up to and including the user's first request."""
    kept: list[Item]
    dropped: list[Item]
    earlier_notes: str
    notes_size: int
    """Tokens."""
    shortened: bool
    lost_skills: bool

    def rebuilt(self, notes: str) -> list[Item]:
        notes = notes.replace(_RELOAD, "") + _RELOAD * (self.lost_skills or _RELOAD in self.earlier_notes)
        return [*self.opening, *([{"role": "user", "content": SUMMARY + notes}] if notes else []), *self.kept]


def groups(items: Sequence[Item]) -> list[Group]:
    """A group is a message to the model, or one whole reply with the results of its calls."""
    found: list[Group] = []
    unanswered: set[str] = set()
    for item in items:
        if not found or not (unanswered or _continues(found[-1][-1], item)):
            found.append([])
        found[-1].append(item)
        if item.get("type") == "function_call":
            unanswered.add(item["call_id"])
        elif _is_result(item):
            unanswered.discard(item.get("call_id", ""))
    return found


def _is_result(item: Item) -> bool:
    return str(item.get("type")).endswith("_output")


def _is_message(item: Item) -> bool:
    return item.get("role") in ("user", "system", "developer")


def _continues(previous: Item, item: Item) -> bool:
    return _is_result(item) or not (_is_message(item) or _is_message(previous) or _is_result(previous))


def _is_request(group: Group) -> bool:
    return group[0].get("role") == "user" and not text_of(group[0]).startswith(NOTICE)


def cut(items: Sequence[Item], room: int) -> Plan:
    notes = [item for item in items if item.get("role") == "user" and text_of(item).startswith(SUMMARY)]
    whole = groups([item for item in items if not any(item is note for note in notes)])
    requests = [index for index, group in enumerate(whole) if _is_request(group)]
    first = requests[0] if requests else -1
    keep = {*range(first + 1), *requests[-1:]}
    room = max(room - count([whole[index] for index in keep]), 0)
    shortened = False
    if whole and (last := len(whole) - 1) not in keep and count(whole[last]) > room * _LAST:
        whole[last], shortened = _shortened(whole[last], int(room * _LAST)), True
    keep |= _recent_and_skills(whole, room)
    return Plan(
        opening=[item for group in whole[: first + 1] for item in group],
        kept=[item for index in sorted(keep) if index > first for item in whole[index]],
        dropped=[item for index, group in enumerate(whole) if index not in keep for item in group],
        earlier_notes="\n".join(text_of(note).removeprefix(SUMMARY) for note in notes),
        notes_size=max(min(int(room * _NOTES), _MAX_NOTES), 50),
        shortened=shortened,
        lost_skills=not keep.issuperset(_skill_loads(whole)),
    )


def _recent_and_skills(whole: list[Group], room: int) -> set[int]:
    """Choose the groups to keep. The last group has priority, then the loaded skills, then other recent groups."""
    newest_first = list(reversed(range(len(whole))))
    last = _fitting(whole, newest_first[:1], room * _LAST, contiguous=True)
    skills = _fitting(whole, _skill_loads(whole), room * _KEPT - (count(whole[-1]) if whole else 0), contiguous=False)
    spare = room * _KEPT - count([whole[index] for index in skills])
    return last | skills | _fitting(whole, newest_first, min(room * _RECENT, spare), contiguous=True)


def _fitting(whole: list[Group], candidates: list[int], room: float, contiguous: bool) -> set[int]:
    chosen = set()
    for index in candidates:
        if (size := count(whole[index])) <= room:
            room -= size
            chosen.add(index)
        elif contiguous:
            break
    return chosen


def _skill_loads(whole: list[Group]) -> list[int]:
    """The group in which each skill was last loaded, newest first."""
    loads = {
        (item["name"], item["arguments"]): i
        for i, group in enumerate(whole)
        for item in group
        if str(item.get("name")).endswith("load_skill")
    }
    return sorted(set(loads.values()), reverse=True)


def _shortened(group: Group, room: int) -> Group:
    """Truncate the group's results until it fits, or until they cannot be shortened further."""
    length = max((len(text_of(item)) for item in group if _is_result(item)), default=0)
    while count(group) > room and length > 100:
        length = length * 2 // 3
        group = [
            {**item, "output": clip(text_of(item), length)} if item.get("type") == "function_call_output" else item
            for item in group
        ]
    return group

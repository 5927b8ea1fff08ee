"""Searching jobs by their words, one by one or with each array and sweep as one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, case, func, or_, select

from stoker.store.schema import jobs, submissions

_NUMBERED = re.compile(r"^\s*(?:job\s+|#)([0-9]+)\s*$")
_INDEXED = re.compile(r"(.*)\[([0-9]{1,15})]")  # as a member is shown: train[3]


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    text: str = ""  # Each word must be in the job's name or command, or be its id.
    states: Sequence[str] = ()
    queue_id: int | None = None
    user: str | None = None
    array_id: int | None = None


class Found(NamedTuple):
    newest: int
    matches: int  # in its submission


class GroupedPage(NamedTuple):
    submissions: int
    jobs: int
    found: list[Found]


def find_jobs(connection: Connection, search: Search, page: slice) -> tuple[int, list[int]]:
    """How many jobs match, and the ids of one page of them, newest first."""
    matches = _matches(search)
    total = connection.scalar(select(func.sum(matches.subquery().c.size)))
    ids: list[int] = []
    for row in connection.execute(_page_of(matches, page)) if total else ():
        newer = row.through - row.size
        newest_first = range(row.first, row.first + row.size)[::-1]
        ids += newest_first[max(0, page.start - newer) : max(0, page.stop - newer)]
    return total or 0, ids


def find_grouped(connection: Connection, search: Search, page: slice) -> GroupedPage:
    """One page of the submissions that have a match, newest first."""
    matches, group = _matches(search), jobs.c.submission_id
    first, size = matches.selected_columns
    counts = matches.with_only_columns(func.count(group.distinct()), func.sum(size))
    groups, total = connection.execute(counts).one()
    rows = matches.with_only_columns(func.max(first + size - 1), func.sum(size)).group_by(group)
    rows = rows.order_by(group.desc()).slice(page.start, page.stop)
    found = [Found(int(newest), int(n)) for newest, n in connection.execute(rows)] if total else []
    return GroupedPage(groups, int(total or 0), found)


def finished_spans(search: Search, below: int, most: int) -> Select[Any]:
    """Whole rows. The search's text is one piece of a word, and is never taken for an id."""
    query = _matches(replace(search, text="")).with_only_columns(jobs.c.id, jobs.c.size)
    if search.text:
        query = query if search.user is not None else query.join(submissions)
        query = query.where(_has(search.text.lower()))
    query = query.where(jobs.c.ended_at.is_not(None), jobs.c.id < below)
    return query.order_by(jobs.c.id.desc()).limit(most)


def _matches(search: Search) -> Select[Any]:
    """The `first` id and `size` of each run of jobs that matches."""
    wanted, members = _on_words(search.text)
    first, size = jobs.c.id, jobs.c.size
    query = select(first.label("first"), size.label("size"))
    if members:
        # An id or an index narrows a range to one member, on which they must all agree.
        only = func.coalesce(*members, None)
        wanted += [or_(member.is_(None), member == only) for member in members]
        query = select(
            func.coalesce(only, first).label("first"),
            case((only.is_(None), size), else_=1).label("size"),
        ).where(or_(only.is_(None), only.between(first, first + size - 1)))
    equal = (
        (jobs.c.queue_id, search.queue_id),
        (submissions.c.user, search.user),
        (jobs.c.submission_id, search.array_id),
    )
    wanted += [column == value for column, value in equal if value is not None]
    wanted += [jobs.c.state.in_(search.states)] if search.states else []
    is_joined = search.text.strip() or search.user is not None
    return query.select_from(jobs.join(submissions) if is_joined else jobs).where(*wanted)


def _on_words(text: str) -> tuple[list[ColumnElement[bool]], list[ColumnElement[Any]]]:
    """Conditions, and for each word that may name one job, its id or else null."""
    wanted: list[ColumnElement[bool]] = []
    members: list[ColumnElement[Any]] = []
    for word in dict.fromkeys(_NUMBERED.sub(r"\1", text.lower()).split()):
        if word.isascii() and word.isdigit() and len(word) < 10:
            members.append(case((~_has(word), int(word))))
        elif shown := _INDEXED.fullmatch(word):
            offset = int(shown[2]) - jobs.c.array_index
            wanted.append(_has(word) | and_(_has(shown[1]), offset % jobs.c.index_step == 0))
            members.append(case((~_has(word), jobs.c.id + offset // jobs.c.index_step)))
        else:
            wanted.append(_has(word))
    return wanted, members


def _has(word: str) -> ColumnElement[bool]:
    columns = (submissions.c.words, jobs.c.words)
    return or_(*(column.contains(word, autoescape=True).is_(True) for column in columns))


def _page_of(matches: Select[Any], page: slice) -> Select[Any]:
    """Adds `through`, the count of jobs up to each row's end, newest first. Skips earlier pages."""
    through = func.sum(matches.selected_columns.size).over(order_by=jobs.c.id.desc())
    counted = matches.add_columns(through.label("through")).order_by(jobs.c.id.desc())
    rows = counted.limit(page.stop).subquery()
    query = select(rows).where(rows.c.through > page.start).order_by(rows.c.through)
    return query.limit(page.stop - page.start)

"""The answers that a slow rule gave before it was interrupted, from which the next attempt goes on."""

from collections.abc import Hashable
from typing import Any

_MAX_QUESTIONS = 1024
_MAX_ANSWERS = 100_000

# By row: the state of the node that was asked about, and the answer.
Answers = dict[int, tuple[object, Any]]


class Unfinished:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Answers] = {}
        self._size = 0

    def __contains__(self, question: Hashable) -> bool:
        return question in self._kept

    def take(self, question: Hashable) -> Answers:
        answers = self._kept.pop(question, {})
        self._size -= len(answers)
        return answers

    def keep(self, question: Hashable, answers: Answers) -> None:
        self.take(question)
        self._kept[question] = answers
        self._size += len(answers)
        while len(self._kept) > _MAX_QUESTIONS or self._size > _MAX_ANSWERS:
            self.take(next(iter(self._kept)))

"""Whether two lessons say the same, or nearly the same words say something else."""

from itertools import zip_longest

from banyan.store.terms import terms

_NEAR = 0.7
_NEGATIONS = {"not", "no", "never", "don", "t", "avoid", "without", "cannot"}
# Their meaning depends on the word that follows: "tabs, not spaces" has the words of "spaces, not tabs".
_PIVOTS = _NEGATIONS | {"always", "before", "after", "instead", "rather", "over"}


def is_near(one: str, other: str) -> bool:
    """They share most of their words, leaving aside those that could reverse them."""
    ours, theirs = (
        {word for word in terms(text) if word not in _PIVOTS and not _has_digit(word)}
        for text in (one, other)
    )
    return len(ours & theirs) >= _NEAR * len(ours | theirs) > 0


def may_contradict(one: str, other: str) -> bool:
    """They differ in their numbers, or in what they negate, prefer or put first."""
    return _decisive(one) != _decisive(other)


def says_the_same(one: str, other: str) -> bool:
    return one == other or (is_near(one, other) and not may_contradict(one, other))


def _decisive(text: str) -> tuple[list[str], set[tuple[str, str]]]:
    words = terms(text)
    pivots = {pair for pair in zip_longest(words, words[1:], fillvalue="") if pair[0] in _PIVOTS}
    return list(filter(_has_digit, words)), pivots


def _has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))

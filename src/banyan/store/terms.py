"""The words of a text, for finding and comparing lessons."""

import re

# Scripts that are written without spaces: Thai, Lao, Burmese, Khmer, Japanese and Chinese; and Korean, whose
# particles join their words.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_PIECES = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """a about all an and any are as at be been but by can did do does each for from had has have how i if in
        into is it its me my of on or our please so some than that the their them then there these they this to
        us was we were what when where which who why will with would you your""",
    )
)


def terms(text: str) -> list[str]:
    """In lower case, without the commonest English words. Unspaced scripts give overlapping pairs."""
    found: list[str] = []
    for run, word in _PIECES.findall(text.lower()):
        if run:
            found += (run[at : at + 2] for at in range(max(1, len(run) - 1)))
        elif word not in _COMMON:
            found.append(word)
    return found

"""The words of texts in any script, and those that set each group of texts apart."""

from __future__ import annotations

import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy

#: A word that fewer of a cluster's rows have is never shown, since it could give one of them away.
LEAST_ROWS = 5
_MOST_WORDS = 10
# A longer run of letters, or one with more digits, is a code and no word.
_LONGEST, _MOST_DIGITS = 30, 2
# A cluster's word is at least this many times as common there as in the other rows. It also passes the G-test
# (Dunning, 1993) at a level of one in 1,000. Together they keep out the filler words of any language.
_LEAST_LIFT, _LEAST_G = 2.0, 10.8
# These say nothing of a topic, even where the wording of its texts favours them.
_FILLERS = frozenset(
    """a about an and any are as at be been but by can could did do does for from had has have how i i'd i'm
    i've if in is it it's its me my of on or our please so that the their there they this to was we were what
    what's when where which who why will with would you your""".split()  # noqa: SIM905
)

# These scripts put no spaces between words, so their runs of letters are cut into overlapping pieces.
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HIRAGANA, _KATAKANA = "\u3041-\u309f", "\u30a1-\u30fa\u30fc"
_THAI_LAO_BURMESE_KHMER = "\u0e01-\u0e4e\u0e81-\u0ecf\u1000-\u103f\u1780-\u17d3"
_UNSPACED = _HAN + _HIRAGANA + _KATAKANA + _THAI_LAO_BURMESE_KHMER
_RUNS = re.compile(
    f"([{_HAN}]+)|([{_THAI_LAO_BURMESE_KHMER}]+)|([{_KATAKANA}]+)|[{_HIRAGANA}]+|([^{_UNSPACED}]+)"
)
_HAN_PIECE, _THAI_PIECE = 2, 4
# An e-mail address, a handle, a link or a path.
_ADDRESS = re.compile(r"@|://|www\.|\.[a-z]{2,6}/|^~?/\w|\\\w")
_UNFINISHED = re.compile(rf"(?<![^\s{_UNSPACED}])[^\s{_UNSPACED}]+\Z")


def beginning(text: str, length: int) -> str:
    """Return at most `length` characters, without a last word that is cut, as that may be half an address."""
    return text if len(text) <= length else _UNFINISHED.sub("", text[:length])


def words_of(text: str) -> set[str]:
    """Return a text's words in lower case, less any addresses, numbers and codes."""
    text = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    stretches = (stretch for stretch in text.split() if not _ADDRESS.search(stretch))
    return {word for stretch in stretches for word in _words_in(stretch)} - _FILLERS


def _words_in(stretch: str) -> Iterator[str]:
    """Yield the words in a stretch of text that has no space."""
    if stretch.isascii() and stretch.isalpha():
        yield from [stretch] if 1 < len(stretch) <= _LONGEST else ()
        return
    for han, thai, katakana, spaced in _RUNS.findall(stretch):
        yield from _pieces(list(han), _HAN_PIECE)
        yield from _pieces(re.findall(f".[{_marks()}]*", thai) if thai else [], _THAI_PIECE)
        if sum(map(str.isdigit, spaced)) <= _MOST_DIGITS:
            found = _word_pattern().findall(katakana or spaced)
            yield from (word for word in found if 1 < len(word) <= _LONGEST and any(map(str.isalpha, word)))


def _pieces(letters: list[str], length: int) -> list[str]:
    starts = range(max(1, len(letters) - length + 1)) if letters else ()
    return ["".join(letters[start : start + length]) for start in starts]


@cache
def _marks() -> str:
    """Return the combining marks, such as Hindi's vowels, which Python's patterns take for no letters."""
    return "".join(sign for sign in map(chr, range(0x300, 0x10000)) if unicodedata.category(sign)[0] == "M")


@cache
def _word_pattern() -> re.Pattern[str]:
    letters = rf"[^\W_](?:[^\W_]|[{_marks()}])*"
    return re.compile(f"{letters}(?:['\u200c\u200d-]{letters})*")


@dataclass(frozen=True)
class WordCounts:
    """Which texts have which words, for the words that enough of them have."""

    words: list[str]  #: in alphabetical order
    present: csr_array  #: (texts, words) one where the text has the word

    @staticmethod
    def of(texts: Iterable[str]) -> WordCounts:
        codes: dict[str, int] = {}
        found, ends = array("q"), [0]
        for text in texts:
            found.extend(codes.setdefault(word, len(codes)) for word in words_of(text))
            ends.append(len(found))
        present = csr_array((np.ones(len(found)), np.array(found), ends), (len(ends) - 1, len(codes)))
        n_texts = np.bincount(present.indices, minlength=len(codes))
        words = sorted(word for word, code in codes.items() if n_texts[code] >= LEAST_ROWS)
        return WordCounts(words, present[:, np.array([codes[word] for word in words], np.intp)])

    def distinctive(self, places: np.ndarray, weights: np.ndarray, k: int) -> list[list[str]]:
        """Return the words of each of `k` clusters, best first, given each text's cluster or −1 for noise.

        The score is a class-based TF-IDF (Grootendorst, 2022) on the shares of texts that have a word, times
        the logarithm of how much commoner it is in the cluster. A text counts once however often it repeats a
        word. A cluster that holds all texts has its commonest words.
        """
        weights = weights / weights.mean()
        n_all, weight_all = np.bincount(self.present.indices), weights @ self.present
        found = []
        for place in range(k):
            own = np.flatnonzero(places == place)
            present = self.present[own]
            codes, which, counts = np.unique(present.indices, return_inverse=True, return_counts=True)
            sums = np.bincount(which, np.repeat(weights[own], np.diff(present.indptr)))
            scores = inside = sums / (weights[own].sum() or 1.0)
            if n_others := len(places) - len(own):
                others = np.maximum(weight_all[codes] - sums, 0)
                # Half a text keeps a word that no other cluster has from counting infinitely.
                outside = (others + 0.5) / (np.delete(weights, own).sum() + 1)
                significant = _g_statistic(counts, len(own), n_all[codes] - counts, n_others) >= _LEAST_G
                telling = significant & (inside >= _LEAST_LIFT * outside)
                scores = telling * inside * -np.log(outside) * np.log(np.maximum(inside / outside, 1))
            scores = np.where(counts >= LEAST_ROWS, scores, 0).round(12)
            ranked = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
            found.append(_without_inflections(self.words[code] for code in codes[ranked]))
        return found


def _g_statistic(own: np.ndarray, n_own: int, others: np.ndarray, n_others: int) -> np.ndarray:
    """Return twice the log-likelihood that two groups gain by having a word in a share of their own."""

    def likelihood(having: np.ndarray, n: int) -> np.ndarray:
        return xlogy(having, having) + xlogy(n - having, n - having) - xlogy(n, n)

    together = likelihood(own + others, n_own + n_others)
    return 2 * (likelihood(own, n_own) + likelihood(others, n_others) - together)


def _without_inflections(ranked: Iterable[str]) -> list[str]:
    """Take the best words, less any that differs from a better one only by an ending, as "cards" does."""
    chosen: list[str] = []
    for word in ranked:
        pairs = (sorted((word, other), key=len) for other in chosen)
        if not any(long.startswith(stem) and 3 * len(long) <= 4 * len(stem) for stem, long in pairs):
            chosen.append(word)
        if len(chosen) == _MOST_WORDS:
            break
    return chosen

"""TF-IDF features from hashed word and character n-grams.

The hash (32-bit FNV-1a over code points) is part of the model file format.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import uint32
from numpy.typing import NDArray
from scipy import sparse

from manyfit.jit import compile_inline, compile_kernel

MAX_TERMS = 2**15  # for each text column and n-gram type
_BUCKET_COUNT = 2**22
_BATCH_ROWS = 4096
_FNV_OFFSET, _FNV_PRIME, _SPACE = 0x811C9DC5, 0x01000193, 32
_MAX_CHARACTER_NGRAM = 4


@dataclass(frozen=True)
class TextVectorizer:
    """Each text column gives two unit-length blocks: word 1-2-grams and character 2-4-grams."""

    vocabularies: list[NDArray[np.int32]]  # per block: the sorted hash buckets of its terms
    idf_weights: list[NDArray[np.float32]]

    @classmethod
    def fit(cls, columns: Iterable[NDArray]) -> Self:
        """Keep the most frequent terms that occur in at least two documents."""
        vocabularies, idf_weights = [], []
        for documents, by_character in _iter_blocks(columns):
            frequencies = np.zeros(_BUCKET_COUNT, np.int32)
            for counts in _iter_term_counts(documents, by_character):
                np.add.at(frequencies, counts.indices, np.int32(1))
            terms = np.flatnonzero(frequencies > 1)
            terms = np.sort(terms[np.argsort(-frequencies[terms], kind="stable")[:MAX_TERMS]])
            vocabularies.append(terms.astype(np.int32))
            idf = 1 + np.log((1 + len(documents)) / (1 + frequencies[terms]))
            idf_weights.append(idf.astype(np.float32))
        return cls(vocabularies, idf_weights)

    def transform(self, columns: Iterable[NDArray]) -> sparse.csr_array:
        """Return the features, of shape (rows, terms), with rows of at most unit length."""
        blocks = []
        for (documents, by_character), vocabulary, idf in zip(
            _iter_blocks(columns), self.vocabularies, self.idf_weights, strict=True
        ):
            batches = _iter_term_counts(documents, by_character)
            blocks.append(sparse.vstack([_apply_tf_idf(b, vocabulary, idf) for b in batches]))
        return sparse.hstack(blocks, format="csr") * np.float32(len(blocks) ** -0.5)


def _iter_blocks(columns: Iterable[NDArray]) -> Iterator[tuple[NDArray, bool]]:
    return ((documents, by_character) for documents in columns for by_character in (False, True))


def _iter_term_counts(documents: NDArray, by_character: bool) -> Iterator[sparse.csr_array]:
    """Yield the count of each hash bucket in each document, in batches of documents."""
    for start in range(0, max(len(documents), 1), _BATCH_ROWS):
        batch = [document.casefold() for document in documents[start : start + _BATCH_ROWS]]
        encoded = "".join(batch).encode("utf-32-le", "surrogatepass")
        offsets = np.cumsum([0, *map(len, batch)])
        buckets, row_starts = _hash_ngrams(np.frombuffer(encoded, "<u4"), offsets, by_character)
        ones = np.ones(len(buckets), np.float32)
        counts = sparse.csr_array((ones, buckets, row_starts), (len(batch), _BUCKET_COUNT))
        counts.sum_duplicates()
        yield counts


def _apply_tf_idf(counts: sparse.csr_array, vocabulary: NDArray, idf: NDArray) -> sparse.csr_array:
    terms = np.searchsorted(vocabulary, counts.indices)
    is_known = np.append(vocabulary, -1)[terms] == counts.indices
    row_starts = np.append(0, np.cumsum(is_known))[counts.indptr]
    terms, row_count = terms[is_known], counts.shape[0]
    rows = np.repeat(np.arange(row_count), np.diff(row_starts))
    values = (1 + np.log(counts.data[is_known])) * idf[terms]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    structure = (values, terms.astype(np.int32), row_starts.astype(np.int32))
    return sparse.csr_array(structure, (row_count, len(vocabulary)))


@compile_inline
def _update_hash(state: int, value: int) -> int:
    return uint32(uint32(state ^ value) * uint32(_FNV_PRIME))


@compile_inline
def _get_bucket(state: int) -> int:
    return uint32(state ^ (state >> 22)) & (_BUCKET_COUNT - 1)


@compile_inline
def _is_word_character(code: int) -> bool:
    """Digits, ASCII letters, and everything else but Unicode's punctuation, symbols and emoji."""
    if code < 0xC0:
        return 48 <= code <= 57 or 97 <= code <= 122
    return not (0x2000 <= code < 0x2C00 or 0x3000 <= code < 0x3040 or 0x1F000 <= code < 0x20000)


@compile_kernel
def _hash_ngrams(text: NDArray, offsets: NDArray, by_character: bool) -> tuple[NDArray, NDArray]:
    """Return the bucket of each n-gram, and where each document's buckets start.

    A token is a run of word characters, or one other visible character. Character n-grams lie
    within one token, which is padded with a space on each side.
    """
    buckets = np.empty(_MAX_CHARACTER_NGRAM * len(text), np.int32)
    row_starts = np.zeros(len(offsets), np.int64)
    count = 0
    for row in range(len(offsets) - 1):
        stop, previous_token = offsets[row], uint32(_FNV_OFFSET)
        while stop < offsets[row + 1]:
            start, stop = stop, stop + 1
            if text[start] <= _SPACE:
                continue
            if _is_word_character(text[start]):
                while stop < offsets[row + 1] and _is_word_character(text[stop]):
                    stop += 1
            if by_character:
                for first in range(start - 1, stop):
                    state = uint32(_FNV_OFFSET)
                    for last in range(first, min(first + _MAX_CHARACTER_NGRAM, stop + 1)):
                        state = _update_hash(state, text[last] if start <= last < stop else _SPACE)
                        if last > first:
                            buckets[count] = _get_bucket(state)
                            count += 1
            else:
                token, bigram = uint32(_FNV_OFFSET), _update_hash(previous_token, _SPACE)
                for position in range(start, stop):
                    token = _update_hash(token, text[position])
                    bigram = _update_hash(bigram, text[position])
                buckets[count], buckets[count + 1] = _get_bucket(token), _get_bucket(bigram)
                count, previous_token = count + 2, token
        row_starts[row + 1] = count
    return buckets[:count].copy(), row_starts

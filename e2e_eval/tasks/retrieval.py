"""Finding a query's documents: in an index of an embedding model's vectors, or by reranking a few."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from e2e_eval.data import formats
from e2e_eval.data.squad import name_of
from e2e_eval.errors import UserError
from e2e_eval.metrics.ndcg import DEPTH, Ndcg, OldIndexNdcg, Recall
from e2e_eval.portable.text.embedding import Role, similarity
from e2e_eval.records.base import digest
from e2e_eval.records.sample import Corpus, Dataset, Sample
from e2e_eval.records.trial import Outcome
from e2e_eval.scoring.collection import Collection, gather
from e2e_eval.scoring.corpus import StoredCorpus
from e2e_eval.scoring.ranking import best_first, bm25, ndcg, recall
from e2e_eval.scoring.vectors import (
    EMBEDS,
    SCORES_PAIRS,
    check_model,
    embed,
    measure_of,
    pair_logits,
    score_pairs,
    vector_logits,
)
from e2e_eval.tasks.base import Sizes, Task

if TYPE_CHECKING:
    import torch

_RERANKED = 20
_SCREENED_PAIRS = 4  # Of a query's.


@dataclass(frozen=True)
class Embedded:
    """One request's vectors. They are scored against an index that the same variant builds."""

    variant: Any
    queries: np.ndarray
    documents: np.ndarray


class Retrieval(Task[Any]):
    """An output has a document's name a line. A target has those that are relevant, each with its relevance.

    A sample's `choices` are what a cross-encoder reranks, or one document to calibrate an embedder on.
    """

    name = "retrieval"
    needs, or_needs = EMBEDS, (SCORES_PAIRS,)
    data_format = formats.QUERIES
    shaped_by = ("window",)
    metrics = (Ndcg, Recall)
    side_metrics = (OldIndexNdcg,)
    is_default = True
    own_settings = ("query_prompt", "document_prompt", "rerank")
    implied_by = ("document_prompt", "rerank", Ndcg.name, Recall.name, OldIndexNdcg.name)
    sizes = Sizes(calibration=24, search=200, divergence=16, first_round=200, quick_timing=24, headline=96)
    outcomes_are_costly = True
    unit = "queries"
    sample_noun = "query"
    group_noun = "document"

    def __init__(self, reference: Any) -> None:
        super().__init__(reference)
        self._embeds = EMBEDS in reference.capabilities
        self._stored = cache(StoredCorpus.open)
        self._indexes: WeakKeyDictionary[Any, dict[Any, np.ndarray]] = WeakKeyDictionary()

    def prepare(self, dataset: Dataset) -> Dataset:
        check_model(self.reference)
        collection = gather(dataset)
        documents, notes = collection.documents, list(collection.notes)
        details, how = (self._for_index if self._embeds else self._for_reranking)(collection)
        if not dataset.labelled:
            notes.append(
                f"Without labels, {Recall.title} is the share of the reference's top {DEPTH} that is kept."
            )
        whole, samples = digest(documents), {}
        for query, group, own in zip(collection.queries, collection.groups(), details, strict=True):
            target = "\n".join(f"{name_of(documents[at])}\t{query.relevance[at]:g}" for at in query.relevant)
            key = digest(query.text, whole if self._embeds else own["choices"])  # Its score depends on them.
            shared = {"key": key, "marks": (digest(query.text),), "target": target or None, **own}
            for row in query.rows:
                samples[row.id] = replace(row, group=row.group or group, **shared)
        return replace(
            dataset,
            samples=[samples[row.id] for row in dataset.samples if row.id in samples],
            documents=[],
            notes=[*dataset.notes, *notes],
            reading=[*dataset.reading, how],
        )

    def _for_index(self, collection: Collection) -> tuple[list[dict[str, Any]], str]:
        documents = collection.documents
        file = StoredCorpus(documents, _index(self.reference, documents)).save()
        details = [
            {
                "corpus": Corpus(file, len(documents), tuple(share)),
                "choices": (documents[(query.relevant or share or [at % len(documents)])[0]],),
            }
            for at, (query, share) in enumerate(zip(collection.queries, collection.shares(), strict=True))
        ]
        return details, f"Each query searches {len(documents):,} documents."

    def _for_reranking(self, collection: Collection) -> tuple[list[dict[str, Any]], str]:
        """A query's own negatives are its candidates, unless --rerank sets a number. BM25 finds others."""
        documents, asked, details = collection.documents, self.reference.workload.rerank, []
        scores = bm25([query.text for query in collection.queries], documents)
        for query, own in zip(collection.queries, scores, strict=True):
            judged = list(query.relevance)
            own[judged] += own.max() + 1
            own[query.relevant] += own.max() + 1
            count = asked or (len(judged) if len(judged) > len(query.relevant) else _RERANKED)
            best = [at for at in best_first(own, count + 1) if at in judged or documents[at] != query.text]
            details.append({"choices": tuple(documents[at] for at in sorted(best[:count]))})
        mean = sum(len(each["choices"]) for each in details) / len(details)
        return details, f"Each query reranks {mean:.3g} of the {len(documents):,} documents, on average."

    @classmethod
    def require_measurable(cls, dataset: Dataset, budgeted: Container[str]) -> None:
        most = max(each.corpus.size if each.corpus else len(each.choices) for each in dataset.samples)
        if Recall.name in budgeted and most <= DEPTH:
            raise UserError(
                f"{Recall.title} cannot fall: a query has at most {most} documents to rank. "
                f"Use --budget {Ndcg.name}=X, or give each query more than {DEPTH}."
            )

    def load(self, samples: Sequence[Sample]) -> Any:
        if not self._embeds:
            return [(sample.text, document) for sample in samples for document in sample.choices]
        shares = [(self._stored(each.corpus.file), each.corpus.share) for each in samples if each.corpus]
        return [sample.text for sample in samples], [own.texts[at] for own, share in shares for at in share]

    def run(self, variant: Any, inputs: Any) -> Embedded | np.ndarray:
        if not self._embeds:
            return score_pairs(variant, inputs)
        queries, documents = inputs
        return Embedded(variant, embed(variant, queries, "query"), embed(variant, documents, "document"))

    def score(self, variant: Any, samples: Sequence[Sample]) -> list[Outcome]:
        """The variant's index has its vector of every document, so none is made again."""
        bare = [replace(each, corpus=each.corpus and replace(each.corpus, share=())) for each in samples]
        return super().score(variant, bare)

    def outcomes(self, samples: Sequence[Sample], outputs: Embedded | np.ndarray) -> list[Outcome]:
        if isinstance(outputs, Embedded):
            shares = _parts(outputs.documents, [len(each.corpus.share) for each in samples if each.corpus])
            return [
                self._searched(outputs.variant, *each)
                for each in zip(samples, outputs.queries, shares, strict=True)
            ]
        scores = _parts(outputs, [len(sample.choices) for sample in samples])
        return [
            _outcome(sample, [name_of(sample.choices[at]) for at in best_first(own)])
            for sample, own in zip(samples, scores, strict=True)
        ]

    def _searched(self, variant: Any, sample: Sample, query: np.ndarray, fresh: np.ndarray) -> Outcome:
        """The vectors that a timed request made take the place of the index's."""
        assert sample.corpus
        corpus, measure = self._stored(sample.corpus.file), measure_of(variant, self.reference)
        itself = corpus.numbers.get(sample.text or "")
        if itself is not None and f"{corpus.names[itself]}\t" in (sample.target or ""):
            itself = None

        def ranking(scores: np.ndarray) -> list[str]:
            return [corpus.names[at] for at in best_first(scores, DEPTH + 1) if at != itself][:DEPTH]

        scores = similarity(measure, query, self._index_of(variant, sample.corpus))
        if len(fresh):
            scores[list(sample.corpus.share)] = similarity(measure, query, fresh)
        fits, old_measure = len(query) == corpus.vectors.shape[1], measure_of(self.reference, None)
        on_old = ranking(similarity(old_measure, query, corpus.vectors)) if fits else []
        return _outcome(sample, ranking(scores), on_old)

    def _index_of(self, variant: Any, corpus: Corpus) -> np.ndarray:
        served = variant.embed.__self__  # A user's subclass is shown a new wrapper each time.
        if served is self.reference and not served.recipe.steps:  # An export is checked on another's corpus.
            return self._stored(corpus.file).vectors
        own = self._indexes.setdefault(served, {})
        if corpus.file not in own:
            with variant.running():
                own[corpus.file] = _index(variant, self._stored(corpus.file).texts)
        return own[corpus.file]

    def logits(self, variant: Any, samples: Sequence[Sample]) -> "torch.Tensor":
        if not self._embeds:
            pairs = [(each.text or "", text) for each in samples for text in _screened(each)]
            return pair_logits(variant, pairs)
        texts: list[tuple[str, Role]] = [(sample.text or "", "query") for sample in samples]
        return vector_logits(variant, [*texts, *((sample.choices[0], "document") for sample in samples)])

    def timed(self) -> str:
        what = "embedding queries, and documents in the data's proportion" if self._embeds else "reranking"
        return f"{what}, {super().timed()}"


def _index(variant: Any, documents: Sequence[str]) -> np.ndarray:
    """Texts of like length share a batch, as when a corpus is indexed."""
    order = np.argsort([-len(text) for text in documents], kind="stable")
    return embed(variant, [documents[at] for at in order], "document")[order.argsort()]


def _screened(sample: Sample) -> list[str]:
    """A relevant document first: the others' scores are all near nothing, and so show little."""
    return sorted(sample.choices, key=lambda text: name_of(text) not in (sample.target or ""))[
        :_SCREENED_PAIRS
    ]


def _parts(rows: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(sizes)[:-1])


def _relevance(target: str) -> Mapping[str, float]:
    """The reference's ranking, as a target, is documents that are all equally relevant."""
    return {
        name: float(grade or 1) for name, _, grade in (line.partition("\t") for line in target.split("\n"))
    }


def _outcome(sample: Sample, ranking: list[str], on_old: list[str] | None = None) -> Outcome:
    output = "\n".join(ranking)
    relevance = _relevance(sample.target or output)
    scores = {Ndcg.name: (ndcg(ranking, relevance), 1.0), Recall.name: (recall(ranking, relevance), 1.0)}
    if on_old is not None:
        scores[OldIndexNdcg.name] = ndcg(on_old, relevance), 1.0
    return Outcome(id=sample.id, output=output, target=sample.target, scores=scores)

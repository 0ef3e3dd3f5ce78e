"""The in-process engine, which runs a bundle's graphs on snapshots and caches intermediate results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from threading import BoundedSemaphore
from typing import TYPE_CHECKING

import numpy as np

from sdk.api import requests, responses
from sdk.bundle.manifest import DEFAULT_MODEL_NAME, Bundle
from sdk.bundle.prompts import embed_class_texts
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.arrays import Floats
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.core.labels import parse_class_name
from sdk.imaging.levels import Levels
from sdk.selection.landmarks import BlankImageDetector, LandmarkSet
from sdk.utils.cpus import count_available_cpus
from serving.cache.disk_cache import DiskCache
from serving.cache.memory_cache import MemoryCache
from serving.engine.batch_selection import BatchSelector, ScoredRows
from serving.engine.classification import classify_queries
from serving.engine.fitted_head import FittedHead
from serving.engine.heads import HeadFitter
from serving.engine.landmarks import select_landmarks
from serving.engine.protocol import QueryReader, check_text_view
from serving.engine.scene_alignment import AlignedSnapshot, SceneAligner
from serving.engine.search import IMAGE_VIEW, TEXT_VIEW, SimilaritySearch
from serving.engine.snapshot import EmbeddingIndex, PoolSnapshot
from serving.engine.strategies.base import SelectionContext, SelectionStrategy
from serving.engine.strategies.baselines import BASELINES
from serving.engine.strategies.find import FindStrategy, Sketches
from serving.engine.strategies.find_by_phrase import PhraseFindStrategy
from serving.engine.strategies.policies import DefaultPolicyStrategy, PaperPolicyStrategy
from serving.engine.support import SupportSet
from serving.engine.tags.model import FittedTags, TagFitter
from serving.engine.tags.replies import classify_tags, review_tags
from serving.engine.tags.selection import TagStrategy, isolate_tag
from serving.inference.embedder import Embedder
from serving.inference.sessions import Session
from serving.inference.text_embedder import TextEmbedder

if TYPE_CHECKING:
    from onnx import ModelProto

_NO_LABELS_MESSAGE = "nothing is labelled yet; label a few images first"
_TAG_STRATEGIES = (
    DEFAULT_MODEL_NAME,
    "random",
    "k-center",
    "min-max-cos",
)  # the others need one class an image


class Engine:
    """Runs a bundle's graphs. It is thread-safe, and each result depends on the arguments alone."""

    def __init__(
        self,
        bundle: Bundle,
        graphs: Mapping[str, Session],
        embedder: Embedder,
        disk_cache: DiskCache | None = None,
    ) -> None:
        """`disk_cache` stores the landmarks, which saves the next process a pass over each pool."""
        manifest, tuning = bundle.manifest, bundle.manifest.backbone.tuning
        self.space = bundle.space
        self._bundle, self._graphs, self._embedder, self._disk_cache = bundle, graphs, embedder, disk_cache
        self._strategies: dict[str, SelectionStrategy] = {
            DEFAULT_MODEL_NAME: DefaultPolicyStrategy(graphs["default.begin"], graphs["default.score"]),
            **{
                name: PaperPolicyStrategy(name, graphs[f"{name}.score"], self.space, class_count)
                for name, class_count in manifest.policies.items()
            },
            **BASELINES,
        }
        self._blank_detector = (
            BlankImageDetector(np.load(bundle.get_path("junk.npy")), tuning.junk_cosine) if tuning else None
        )
        self._landmarks = MemoryCache[LandmarkSet](lambda s: s.embeddings.nbytes + 1024)
        self._fitter, self._tag_fitter = HeadFitter(graphs), TagFitter(graphs)
        self._sketches = MemoryCache[Sketches](lambda sketches: sketches.nbytes)
        self._search, self._aligner = SimilaritySearch(), SceneAligner()
        self._text_embedder = bundle.encoder and TextEmbedder(bundle.encoder, disk_cache)
        # More concurrent calls would only contend for the processors and multiply the peak memory.
        self._semaphore = BoundedSemaphore(count_available_cpus() + 1)

    def describe(self) -> responses.Model:
        manifest, backbone = self._bundle.manifest, self._embedder.load_backend(self.space)
        return responses.Model(
            name=manifest.name,
            space=self.space.name,
            embedding_width=self.space.views * self.space.width,
            views=self.space.views,
            image_size=manifest.backbone.image_size,
            device=backbone.device,
            precision=backbone.precision,
            strategies=list(self._strategies),
            heads=list(manifest.heads),
            limits={name.lower(): value for name, value in vars(limits).items() if name.isupper()},
            licence=manifest.licence,
        )

    def embed(
        self, items: Sequence[requests.Item], levels: Levels, space: EmbeddingSpace
    ) -> list[Floats | InvalidInputError]:
        return self._embedder.embed(items, levels, space)

    def select(
        self, snapshot: PoolSnapshot, request: requests.SelectNextRequest
    ) -> responses.SelectNextResponse:
        snapshot = self._align_scenes(snapshot, request.strategy).snapshot
        if snapshot.tags is not None and request.find:
            snapshot = isolate_tag(snapshot, parse_class_name(request.find))
        strategy = self._get_strategy(snapshot, request)
        if not len(snapshot.vectors):
            return responses.SelectNextResponse([], [])
        if snapshot.tags is not None and isinstance(strategy, DefaultPolicyStrategy):
            strategy = TagStrategy(
                self._fit_tags(snapshot), self._graphs["tags.begin"], self._graphs["tags.score"]
            )
        with self._semaphore:
            support = SupportSet.from_snapshot(snapshot)
            get_head = cache(lambda name: self._fit_head(snapshot, support, name))
            landmarks = self._get_landmarks(snapshot.vectors)
            context = SelectionContext(snapshot, landmarks, support, request.seed, get_head)
            selector = BatchSelector(context, strategy, request.count)
            scores = _create_picks(snapshot, selector.score_unlabelled_rows()) if request.all_scores else []
            picks = _create_picks(snapshot, selector.select_batch())
            return responses.SelectNextResponse(
                picks, scores, strategy.estimate_accuracy(context), strategy.get_unfound_count()
            )

    def classify(
        self, snapshot: PoolSnapshot, request: requests.ClassifyRequest, read_queries: QueryReader
    ) -> Iterator[responses.ClassifyResponse]:
        if snapshot.tags is not None:
            return classify_tags(self._fit_tag_classifier(snapshot, request), request, read_queries)
        aligned = self._align_scenes(snapshot, request.head)
        head = self._fit_classifier(aligned.snapshot, request.head).with_prior(balanced=request.balanced)
        prototypes = []
        if request.prototypes:
            labelled = self._fit_classifier(snapshot, "prototype")
            means = dict(
                zip(labelled.classes, map(np.ndarray.tobytes, labelled.state["prototypes"]), strict=True)
            )
            prototypes = [means.get(name, b"") for name in sorted(head.classes)]
        return classify_queries(head, request, aligned.wrap_reader(read_queries), prototypes)

    def search(self, snapshot: PoolSnapshot, request: requests.SearchRequest) -> list[responses.Pick]:
        space = snapshot.vectors.space
        if request.queries:
            view, query = IMAGE_VIEW, np.frombuffer(request.queries[0].embedding or b"", "<f4")[: space.width]
        else:
            view, query = TEXT_VIEW, self._embed_phrases(space, [request.text])[0]
        is_eligible = snapshot.is_in_scope.copy()
        is_eligible[snapshot.outside_rows] = False
        with self._semaphore:
            return _create_picks(
                snapshot, self._search.find_nearest(snapshot.vectors, view, query, request.count, is_eligible)
            )

    def review(self, snapshot: PoolSnapshot) -> list[responses.LabelReview]:
        if snapshot.tags:
            return review_tags(self._fit_tags(snapshot))
        if not snapshot.labels:
            return []
        snapshot = self._aligner.align_scenes(snapshot).snapshot
        with self._semaphore:
            support = SupportSet.from_snapshot(snapshot)
            head = self._fitter.fit_default_head(snapshot, support, self._get_landmarks(snapshot.vectors))
            doubts, suggested_targets = self._fitter.review_labels(head, support)
        labels, suggestions = (
            [support.classes[index] for index in targets] for targets in (support.targets, suggested_targets)
        )
        ids = snapshot.get_ids(support.rows)
        reviews = map(responses.LabelReview, ids, labels, doubts.tolist(), suggestions, strict=True)
        return sorted(reviews, key=lambda review: -review.doubt)

    def export(self, snapshot: PoolSnapshot, request: requests.ExportClassifierRequest) -> bytes:
        from serving.inference import classifier_export  # onnx is slow to import

        space = snapshot.vectors.space

        def build_backbone() -> ModelProto:
            return self._embedder.load_backend(space).build_portable_model()

        if snapshot.tags is not None:
            model = self._fit_tag_classifier(snapshot, request)
            if not model.tags:
                raise PreconditionError("no image has a tag yet; label a few more first")
            return classifier_export.build_tag_model(
                self._bundle, space, model.tags, model.state, build_backbone
            )
        aligned = self._align_scenes(snapshot, request.head)
        head = self._fit_classifier(aligned.snapshot, request.head).with_prior(balanced=request.balanced)
        return classifier_export.build_standalone_model(
            self._bundle,
            space,
            request.head or DEFAULT_MODEL_NAME,
            head.classes,
            head.state,
            head.name_prior.state if head.name_prior else None,
            aligned.shifts,
            build_backbone,
        )

    def _align_scenes(self, snapshot: PoolSnapshot, model_name: str) -> AlignedSnapshot:
        """The paper's models and the baselines get the embeddings as they are."""
        is_default = model_name in ("", DEFAULT_MODEL_NAME)
        return self._aligner.align_scenes(snapshot) if is_default else AlignedSnapshot(snapshot)

    def _get_strategy(self, snapshot: PoolSnapshot, request: requests.SelectNextRequest) -> SelectionStrategy:
        name = _resolve_name("strategy", request.strategy, self._strategies)
        if snapshot.tags is not None and name not in _TAG_STRATEGIES:
            raise InvalidInputError(
                f"a multi-label job has no strategy {name!r}; use {', '.join(_TAG_STRATEGIES)}"
            )
        if not request.find:
            return self._strategies[name]
        if name != DEFAULT_MODEL_NAME:
            raise InvalidInputError(f"`find` cannot be combined with `strategy`; omit strategy={name!r}")
        if "default.seek" not in self._graphs:
            raise PreconditionError("this bundle is of format 1, which lacks `find`; train its model again")
        if (target := parse_class_name(request.find)) in snapshot.labels.values():
            return FindStrategy(target, self._graphs, self._fitter, self._sketches)
        if not self.space.has_text_view or snapshot.vectors.space.is_custom:
            raise PreconditionError(f"no image is labelled {target!r}; label one example first")
        phrase = snapshot.declared_classes.get(target) or target
        return PhraseFindStrategy(
            target, self._embed_phrases(snapshot.vectors.space, [phrase])[0], self._search
        )

    def _embed_phrases(self, space: EmbeddingSpace, texts: list[str]) -> Floats:
        check_text_view(space, self.space)
        assert self._text_embedder
        return embed_class_texts(texts, self._text_embedder.embed_texts)

    def _fit_classifier(self, snapshot: PoolSnapshot, head_name: str) -> FittedHead:
        """Validate `head_name` and that `snapshot` has a label, then fit that head."""
        head_name = _resolve_name("head", head_name, self._bundle.manifest.heads)
        if not (snapshot.labels or _uses_names(snapshot, head_name)):
            raise PreconditionError(_NO_LABELS_MESSAGE)
        with self._semaphore:
            return self._fit_head(snapshot, SupportSet.from_snapshot(snapshot), head_name)

    def _fit_tag_classifier(
        self, snapshot: PoolSnapshot, request: requests.ClassifyRequest | requests.ExportClassifierRequest
    ) -> FittedTags:
        """Validate `request` and that `snapshot` has an answer, then fit the tag model."""
        has_prototypes = isinstance(request, requests.ClassifyRequest) and request.prototypes
        if request.head not in ("", DEFAULT_MODEL_NAME) or request.balanced or has_prototypes:
            raise InvalidInputError("`head`, `balanced` and `prototypes` do not apply to a multi-label job")
        if not (snapshot.tags or _uses_names(snapshot, DEFAULT_MODEL_NAME)):
            raise PreconditionError(_NO_LABELS_MESSAGE)
        return self._fit_tags(snapshot)

    def _fit_tags(self, snapshot: PoolSnapshot) -> FittedTags:
        if "tags.fit" not in self._graphs:
            raise PreconditionError(
                "this bundle has no multi-label graphs; export it again with `python -m export.onnx`"
            )
        with self._semaphore:
            landmarks = self._get_landmarks(snapshot.vectors)
            pool_state = self._fitter.get_pool_state(snapshot, landmarks)
            embed_texts = partial(self._embed_phrases, snapshot.vectors.space)
            return self._tag_fitter.fit_tags(snapshot, landmarks, pool_state, embed_texts)

    def _get_landmarks(self, vectors: EmbeddingIndex) -> LandmarkSet:
        blank_detector = self._blank_detector if self.space.find_subspace(vectors.space.name) else None
        return self._landmarks.get_or_compute(
            vectors.fingerprint, lambda: select_landmarks(vectors, blank_detector, self._disk_cache)
        )

    def _fit_head(self, snapshot: PoolSnapshot, support: SupportSet, head_name: str) -> FittedHead:
        if head_name != DEFAULT_MODEL_NAME:
            return self._fitter.fit_paper_head(head_name, snapshot, support)
        landmarks = self._get_landmarks(snapshot.vectors)
        head = self._fitter.fit_default_head(snapshot, support, landmarks)
        if not _uses_names(snapshot, head_name):
            return head
        return self._fitter.fit_name_prior(
            head, support, landmarks, partial(self._embed_phrases, snapshot.vectors.space)
        )


def _uses_names(snapshot: PoolSnapshot, head_name: str) -> bool:
    """A pool keeps its declared classes under a backbone that cannot read them."""
    has_names = (
        bool(snapshot.declared_classes and len(snapshot.vectors)) and snapshot.vectors.space.has_text_view
    )
    return has_names and head_name == DEFAULT_MODEL_NAME


def _create_picks(snapshot: PoolSnapshot, scored: ScoredRows) -> list[responses.Pick]:
    return list(map(responses.Pick, snapshot.get_ids(scored.rows), scored.scores.tolist(), strict=True))


def _resolve_name(parameter: str, name: str, choices: Iterable[str]) -> str:
    """Return `name`, or the default if it is empty. Raise unless the result is one of `choices`."""
    if (name or DEFAULT_MODEL_NAME) not in choices:
        raise InvalidInputError(f"no {parameter} {name[:100]!r}; this model has {', '.join(choices)}")
    return name or DEFAULT_MODEL_NAME

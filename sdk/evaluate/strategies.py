"""Selection strategies with one interface: each takes the episodes, and yields each episode's picks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sdk.client import Client
from sdk.core.arrays import Floats, Indices
from sdk.data.episodes import EpisodeIndices, EpisodeSetting

# Their picks do not depend on the labels' classes, so one call can spend the whole budget.
_LABEL_INDEPENDENT_STRATEGIES = ("random", "k-center", "min-max-cos")
_EXPERT_BATCH_SIZE = 32  # episodes


@dataclass(frozen=True)
class ServedEpisodes:
    """Episodes that run as inline calls to the service, on embeddings that the service computed."""

    client: Client
    vectors: Floats
    view_count: int
    episodes: EpisodeIndices
    setting: EpisodeSetting
    paper_head: str  # the head that the paper uses for the data set

    def __len__(self) -> int:
        return len(self.episodes.pool)

    def get_items(self, rows: Indices) -> dict[str, Floats]:
        return {str(index): self.vectors[row] for index, row in enumerate(rows.tolist())}

    def get_labels(self, episode_index: int, picks: list[int]) -> dict[str, str]:
        """Return the labels that the setting provides at the start, and those of `picks`."""
        classes = self.episodes.pool_classes[episode_index]
        return {
            str(index): str(classes[index]) for index in [*range(self.setting.initial_label_count), *picks]
        }

    def measure_accuracy(self, episode_index: int, picks: list[int], head: str) -> float:
        pool, queries = (
            self.get_items(rows[episode_index]) for rows in (self.episodes.pool, self.episodes.queries)
        )
        labels = self.get_labels(episode_index, picks)
        if head != "default":  # the paper's heads read only the labelled images
            pool = {item_id: pool[item_id] for item_id in labels}
        predictions = self.client.classify(
            pool, labels, queries, head=head, balanced=True, space=self.client.space
        )
        predicted_classes = [int(prediction.label) for prediction in predictions]
        return float(np.mean(predicted_classes == self.episodes.query_classes[episode_index]))


EpisodeStrategy = Callable[[ServedEpisodes], Iterator[list[int]]]  # yields indices into each episode's pool


def get_strategy(name: str) -> EpisodeStrategy:
    """Return the strategy `name`. Those that read hidden labels run here, and all others in the service."""
    local_strategies = {"expert": _select_with_expert, "random+ci": _select_randomly_by_class}
    return local_strategies.get(name) or partial(_select_with_service, name)


def _select_with_service(name: str, served: ServedEpisodes) -> Iterator[list[int]]:
    budget, client = served.setting.budget, served.client
    batch_size = budget if name in _LABEL_INDEPENDENT_STRATEGIES else 1
    for index in range(len(served)):
        items, picks = served.get_items(served.episodes.pool[index]), list[int]()
        for _ in range(0, budget, batch_size):
            labels = served.get_labels(index, picks)
            batch = client.select_next(
                items, labels, batch_size, strategy=name, seed=index, space=client.space
            )
            picks += [int(pick.id) for pick in batch]
        yield picks


def _select_randomly_by_class(served: ServedEpisodes) -> Iterator[list[int]]:
    """Yield random picks that cycle through the classes."""
    given_count, way_count = served.setting.initial_label_count, served.setting.ways
    for classes in served.episodes.pool_classes:  # the pool is already shuffled
        indices_by_class = given_count + np.argsort(classes[given_count:], kind="stable").reshape(
            way_count, -1
        )
        yield indices_by_class.T.ravel()[: served.setting.budget].tolist()


def _select_with_expert(served: ServedEpisodes) -> Iterator[list[int]]:
    import torch  # only this strategy needs it

    from sdk.models.heads import HEADS
    from sdk.training.meta.expert import EpisodeBatch

    embeddings = torch.tensor(served.vectors[:, : served.vectors.shape[1] // served.view_count])
    for start in range(0, len(served), _EXPERT_BATCH_SIZE):
        episodes = served.episodes[start : start + _EXPERT_BATCH_SIZE]
        batch = EpisodeBatch.from_indices(embeddings, episodes, served.setting, HEADS[served.paper_head])
        labelled_masks = torch.stack(list(batch.roll_out(batch.compute_expert_scores))).int()
        yield from labelled_masks.diff(dim=0).argmax(2).T.tolist()

"""Embed texts for clustering, and find their clusters and the texts that stand for them."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from vlgbert.corpora.examples import Text
from vlgbert.grounding.table import unit
from vlgbert.hub.loading import choose_device, gains_from_bfloat16, load_complete, load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import encode_texts, in_batches
from vlgbert.inference.torch_backend import TorchBackend, batch_budget
from vlgbert.modeling_vlgbert import VLGBertModel

_MOST_TOKENS = 256
_CLUSTER_COUNTS = (3, 4, 5, 6, 8, 10, 12, 14, 17, 20, 25, 30)
_ROWS_TO_CHOOSE_COUNT = 1500
_FEWEST_ROWS_PER_CLUSTER = 5


def embed_with(stored: StoredModel, texts: Sequence[Text], device: str | None) -> np.ndarray:
    """Return the embeddings of the texts' starts, from a VLG-BERT or from a plain backbone."""
    model = load_complete(VLGBertModel, stored, embedding_pooling=stored.pooling).to(choose_device(device)).eval()
    tokenizer = load_vlgbert_tokenizer(stored)
    tokenizer.model_max_length = stored.cap(_MOST_TOKENS)
    rows = encode_texts(tokenizer, texts)[0]
    with torch.autocast(model.device.type, torch.bfloat16, enabled=gains_from_bfloat16(model.device, stored)):
        return in_batches(TorchBackend(model).vectors, tokenizer, rows, batch_budget(model.device), "Embedding")


def directions(embeddings: np.ndarray) -> np.ndarray:
    """Return each text's direction from the texts' mean, which leaves out what they all share."""
    return unit(unit(embeddings) - unit(embeddings).mean(axis=0))


def clusters(vectors: np.ndarray, count: int, seed: int, starts: int = 1) -> list[np.ndarray]:
    """Return the indices in each k-means cluster, the largest cluster first and its most typical member first."""
    count = min(count, len(np.unique(vectors, axis=0)))
    kmeans = KMeans(count, n_init=starts, random_state=seed).fit(vectors)
    distances = np.linalg.norm(vectors - kmeans.cluster_centers_[kmeans.labels_], axis=1)
    order = np.argsort(distances, kind="stable")
    members = (order[kmeans.labels_[order] == cluster] for cluster in range(count))
    return sorted(filter(len, members), key=len, reverse=True)


def cluster_count(vectors: np.ndarray, seed: int) -> int:
    """Return the number of clusters with the best silhouette, on a sample of the texts."""
    sample = np.random.default_rng(seed).permutation(vectors)[:_ROWS_TO_CHOOSE_COUNT]
    most = len(np.unique(sample, axis=0)) // _FEWEST_ROWS_PER_CLUSTER

    def silhouette(count: int) -> float:
        return silhouette_score(sample, KMeans(count, n_init=3, random_state=seed).fit_predict(sample), metric="cosine")

    return max((count for count in _CLUSTER_COUNTS if count <= most), key=silhouette, default=2)

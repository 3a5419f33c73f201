"""Distil a classifier into static embeddings of tokens and token pairs, on texts that need no labels."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from torch import Tensor, nn
from torch.nn import functional

from vlgbert.corpora.examples import Text
from vlgbert.corpora.tasks import Task
from vlgbert.heads_vlgbert import FixedLength
from vlgbert.hub.loading import gains_from_bfloat16
from vlgbert.inference.encoding import Encoded, cut_row, encode_whole, in_batches
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.torch_backend import TorchBackend, on_device
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import opening_ids, pad
from vlgbert.training.runs import default_device

_WIDTH = 128
_PAIR_BUCKETS, _PAIR_MULTIPLIER = 65521, 40503  # A pair of tokens is hashed into one of a prime number of rows.
_SMOOTHING = 3e-3  # The a of Arora et al. (2017): a token of frequency p starts with the weight a / (a + p).
_BATCH_SIZE, _EPOCHS, _MIN_STEPS = 128, 8, 500
_LEARNING_RATE, _TOKEN_DROPOUT = 3e-3, 0.1


class StaticClassifier(nn.Module):
    """Sums the vectors of a text's tokens and of each pair of neighbours, and classifies the sum's direction.

    Args:
        token_vectors: [vocabulary, width], the tokens' starting vectors. Those of pairs start at zero.
        head: The output layer, which is not trained.
    """

    def __init__(self, token_vectors: Tensor, head: nn.Linear):
        super().__init__()
        self._vocabulary_size, width = token_vectors.shape
        rows = functional.pad(token_vectors, (0, 0, 0, _PAIR_BUCKETS))
        self.table = nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)
        self.fixed_length, self.head = FixedLength(), head.requires_grad_(False)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def embed(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return each text's embedding, which has a length of about 1."""
        pair_ids = self._vocabulary_size + (input_ids[:, :-1] * _PAIR_MULTIPLIER + input_ids[:, 1:]) % _PAIR_BUCKETS
        ids = torch.cat([input_ids, pair_ids], dim=1)
        weights = torch.cat([attention_mask, attention_mask[:, :-1] * attention_mask[:, 1:]], dim=1).float()
        if self.training:  # This skips the padding, but ONNX has no such operator.
            counts = (is_kept := weights > 0).sum(dim=1)
            sums = functional.embedding_bag(
                ids[is_kept], self.table.weight, counts.cumsum(0) - counts, mode="sum", sparse=True
            )
        else:
            sums = (weights[:, None] @ self.table(ids).float())[:, 0]
        directions = self.fixed_length(sums)
        return directions / FixedLength.length + self.down(functional.gelu(self.up(directions))) / 3

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return the logits from a tokenizer's outputs: the ids, the mask, and any others, which are not read."""
        return self.head(self.embed(*inputs[:2]))


def _teacher_outputs(
    teacher: TorchBackend, source: Predictor, rows: Sequence[Encoded], title: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source's logits for each row, and the unit embedding from which it computed them."""

    @torch.no_grad()
    def run(inputs: dict[str, np.ndarray]) -> np.ndarray:
        output = teacher.fast_model(**on_device(inputs, teacher.model), output_pooled=True)
        return torch.cat([output.logits, functional.normalize(output.pooled)], dim=1).cpu().numpy()

    outputs = in_batches(run, source.tokenizer, rows, teacher.budget, title)
    return outputs[:, : len(source.labels)], outputs[:, len(source.labels) :]


def _scaled(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors scaled to a mean squared length of 1."""
    return vectors / (np.sqrt(np.square(vectors).sum(axis=1).mean()) or 1)


def _token_vectors(teacher: TorchBackend, source: Predictor, rows: Sequence[Encoded], components: PCA) -> Tensor:
    """Return the source's embedding of each token alone, as in model2vec. Frequent tokens get shorter ones."""
    opening, size = opening_ids(source.tokenizer), len(source.tokenizer)
    alone = [Encoded(input_ids=[*opening, token, source.tokenizer.sep_token_id]) for token in range(size)]
    vectors = components.transform(_teacher_outputs(teacher, source, alone, "Embedding the vocabulary")[1])
    counts = np.bincount(np.concatenate([row["input_ids"] for row in rows]), minlength=size)
    weights = _SMOOTHING / (_SMOOTHING + counts / counts.sum())
    return torch.from_numpy(_scaled(vectors - vectors[counts > 0].mean(axis=0)) * weights[:, None]).float()


def _fitted_head(embeddings: np.ndarray, logits: np.ndarray) -> nn.Linear:
    """Return the linear layer that best gives the source's logits from its reduced embeddings."""
    ridge, head = Ridge(alpha=1e-2).fit(embeddings, logits), nn.Linear(embeddings.shape[1], logits.shape[1])
    head.load_state_dict(
        {"weight": torch.tensor(ridge.coef_).view_as(head.weight), "bias": torch.tensor(ridge.intercept_)}
    )
    return head


def _label_loss(task: Task, logits: Tensor, teacher_logits: Tensor, variance: float) -> Tensor:
    """Return the mean loss on the teacher's probabilities, or on its values as a share of their `variance`."""
    if not task.has_classes:
        return functional.mse_loss(logits, teacher_logits) / variance
    if task.is_exclusive:
        return functional.cross_entropy(logits, teacher_logits.softmax(dim=1))
    return task.loss(logits, teacher_logits.sigmoid()) / len(logits)


def _train(
    student: StaticClassifier, task: Task, rows: Sequence[Encoded], embeddings: Tensor, logits: Tensor, steps: int
) -> None:
    """Train the student to give the teacher's `embeddings` and `logits` for the rows."""
    optimizers = (
        torch.optim.SparseAdam(student.table.parameters()),
        torch.optim.Adam([*student.up.parameters(), *student.down.parameters()]),
    )
    variance = float(logits.var()) or 1.0
    for step in progress(range(steps), "Training", "steps"):
        batch = torch.randint(len(rows), (_BATCH_SIZE,))
        ids = torch.from_numpy(pad([rows[index]["input_ids"] for index in batch.tolist()], -1))
        found = student.embed(ids.clamp(min=0), (ids >= 0) & (torch.rand(ids.shape) >= _TOKEN_DROPOUT))
        embedding_loss = (found - embeddings[batch]).square().sum(dim=1).mean()
        (embedding_loss + _label_loss(task, student.head(found), logits[batch], variance)).backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            optimizer.step()
            optimizer.zero_grad()


def distil_static(source: Predictor, texts: Sequence[Text], max_steps: int | None) -> StaticClassifier:
    """Return a student without layers, trained to give the source's embeddings and logits on the texts' windows."""
    device = default_device()
    teacher = TorchBackend(copy.deepcopy(source.model).to(device), gains_from_bfloat16(device, source.stored))
    rows = [window for row in encode_whole(source.tokenizer, texts) for window in cut_row(row, source.windows)]
    logits, full_embeddings = _teacher_outputs(teacher, source, rows, "Reading the texts")
    components = PCA(min(_WIDTH, *full_embeddings.shape), svd_solver="covariance_eigh").fit(full_embeddings)
    embeddings = _scaled(components.transform(full_embeddings))
    steps = max_steps or max(_MIN_STEPS, _EPOCHS * len(rows) // _BATCH_SIZE)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        student = StaticClassifier(_token_vectors(teacher, source, rows, components), _fitted_head(embeddings, logits))
        _train(student, source.stored.schema.task, rows, torch.from_numpy(embeddings), torch.from_numpy(logits), steps)
    student.table.half()  # The table is nearly all of the file.
    return student.eval()

"""The hyperparameters of the linear probe and of the choice between it and fine-tuning. The manifest records them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    """These were tuned together, on validation rows of many tasks, and are not flags.

    Args:
        few_rows: A file with fewer rows is cross-validated, and all its rows train. Others get a validation split.
        folds: The number of folds for that.
        fewest_new_rows: With fewer rows that the starting model has not learnt, the others help to select the model.
            They never score it.
        cosine_scale: Turns the cosine with a class's prototype into a logit.
        name_weights: The candidates for how many rows a class's name counts as. The first is the default.
        penalties: The candidates for the L2 penalty on leaving the prototypes. The first is the default.
        default_margin: By how many nats, summed over all rows, a candidate must beat the default. Few rows favour
            some candidate by luck.
        most_unlabelled_rows: How many unlabelled rows are read.
        kmeans_rounds: The rounds of soft k-means on those rows.
        kmeans_scale: Turns a cosine into a logit in its assignment step.
        unlabelled_rows_per_class: All unlabelled rows together weigh at most this many labelled rows for each class.
        least_agreement: The share of confident predictions that soft k-means must leave unchanged to be used.
        fewest_rows_per_cluster: With fewer unlabelled rows for each class, it is not tried.
        short_text: A text of at most this many tokens is always read as one input.
        rows_to_choose_windows: The size of the sample on which ways of reading long texts are compared.
        most_training_windows: How many windows of one text are fine-tuned on, so that it does not outweigh other rows.
        head_softening: Divides the probe's logits before fine-tuning. A head that fits its rows gives no gradient.
        selection_margin: By how many nats a row fine-tuning may lose to the probe in cross-validation, and still be
            kept. Its copies there have seen half the rows, and so understate it.
        replayed_words: How many grounded words are replayed at a time, to keep them in place.
    """

    few_rows: int = 2000
    folds: int = 8
    fewest_new_rows: int = 20
    cosine_scale: float = 20
    name_weights: tuple[float, ...] = (4, 1, 10)
    penalties: tuple[float, ...] = (0.3, 0.03, 3)
    default_margin: float = 1.0
    most_unlabelled_rows: int = 5000
    kmeans_rounds: int = 10
    kmeans_scale: float = 40
    unlabelled_rows_per_class: int = 40
    least_agreement: float = 0.75
    fewest_rows_per_cluster: int = 5
    short_text: int = 64
    rows_to_choose_windows: int = 400
    most_training_windows: int = 8
    head_softening: float = 2
    selection_margin: float = 0.05
    replayed_words: int = 16


HYPERPARAMETERS = Hyperparameters()

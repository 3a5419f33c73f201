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
        shrinkage: The covariance starts from this many rows for each dimension, spread evenly in all directions.
        rows_to_trust: With this many rows in the smallest class, the classes' distances from the centre are halfway
            between their own and a common one.
        centre_weight: For a class that means "none of the rest", how many rows at the centre each other class adds.
        scale: Turns the discriminant's scores into logits, where no held-out rows can set that.
        name_weights, unlabelled_weights, earlier_weights: The candidates for those weights of `LinearProbe`.
        rows_to_weigh: About how many held-out rows judge the candidates.
        unlabelled_rows_per_class, fewest_unlabelled_rows: How many unlabelled rows are read, if there are so many.
        em_rounds: The rounds of expectation-maximisation on those rows.
        em_sharpness: The standard deviation of the logits by which those rounds share a row among the classes.
        short_text: A text of at most this many tokens is always read as one input.
        rows_to_choose_windows: The size of the sample on which ways of reading long texts are compared.
        most_training_windows: How many windows of one text are fine-tuned on, so that it does not outweigh other rows.
        starting_probability: Fine-tuning starts from a head that gives a typical row's class about this probability.
            A head that already fits its rows would give no gradient.
        steps_per_class: Fine-tuning takes at least this many steps for each class, since a batch holds few of them.
        label_weight: The weight of the label's loss under that soft head, whose gradient would otherwise be lost
            beside those of the trees and the grounded words.
        few_rows_label_weight: The same for a file of few rows. A few labels are easily outweighed, and a short run
            needs only a light pull to keep its trees and words.
        selection_margin: By how many nats a row fine-tuning may lose to the probe in cross-validation, and still be
            kept. Its copies there have seen half the rows, and so understate it.
        replayed_words: How many grounded words are replayed at a time, to keep them in place.
    """

    few_rows: int = 2000
    folds: int = 8
    fewest_new_rows: int = 20
    shrinkage: float = 3
    rows_to_trust: float = 10
    centre_weight: float = 3
    scale: float = 10
    name_weights: tuple[float, ...] = (0.3, 3, 6)
    unlabelled_weights: tuple[float, ...] = (0, 10, 40)
    earlier_weights: tuple[float, ...] = (1, 10, 100)
    rows_to_weigh: int = 2000
    unlabelled_rows_per_class: int = 50
    fewest_unlabelled_rows: int = 500
    em_rounds: int = 5
    em_sharpness: float = 5
    short_text: int = 64
    rows_to_choose_windows: int = 400
    most_training_windows: int = 8
    starting_probability: float = 0.7
    steps_per_class: float = 2.2
    label_weight: float = 8
    few_rows_label_weight: float = 64
    selection_margin: float = 0.05
    replayed_words: int = 16

    def most_unlabelled(self, classes: int) -> int:
        """Return how many unlabelled rows are worth reading."""
        return max(self.fewest_unlabelled_rows, self.unlabelled_rows_per_class * classes)


HYPERPARAMETERS = Hyperparameters()

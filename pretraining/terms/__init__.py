"""The terms of the pretraining loss, one in each module."""

from vlgbert.pretraining.objective import ObjectiveSettings, PretrainingTerm
from vlgbert.pretraining.terms.alignment import AlignmentTerm
from vlgbert.pretraining.terms.attention import AttentionTerm
from vlgbert.pretraining.terms.contrastive import ContrastiveTerm
from vlgbert.pretraining.terms.distillation import DistillationTerm
from vlgbert.pretraining.terms.lagrangian import LagrangianTerm
from vlgbert.pretraining.terms.masked_words import MaskedWordTerm
from vlgbert.pretraining.terms.relations import RelationTerm
from vlgbert.pretraining.terms.tags import TagTerm
from vlgbert.pretraining.terms.visual import VisualTerm
from vlgbert.pretraining.terms.visual_words import VisualWordTerm
from vlgbert.pretraining.terms.word_space import WordSpaceTerm
from vlgbert.training.flags import setting_names

# Terms draw their random numbers in this order, so reordering them changes the results of a seeded run.
TERMS: list[type[PretrainingTerm]] = [
    AlignmentTerm,
    AttentionTerm,
    ContrastiveTerm,
    DistillationTerm,
    LagrangianTerm,
    MaskedWordTerm,
    RelationTerm,
    TagTerm,
    VisualTerm,
    VisualWordTerm,
    WordSpaceTerm,
]


def extra_weight_flags() -> dict[str, str]:
    """Return the name and the help of `--NAME_weight` for each term whose weight is not a field of `Objective`.

    The help is the term's docstring, and the weight is 0 unless it is set.
    """
    declared = setting_names([ObjectiveSettings])
    return {term.weight_name(): term.__doc__ or "" for term in TERMS if term.weight_name() not in declared}

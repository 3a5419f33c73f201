"""When an export's differences from its source are worth a warning."""

import pytest

from vlgbert.exporting.verifying import check_agreement


@pytest.mark.parametrize(
    ("texts", "same", "warns"), [(8, 7, False), (8, 6, True), (1000, 950, False), (1000, 940, True)]
)
def test_an_int8_export_is_allowed_one_text_that_differs_by_chance(caplog, texts, same, warns):
    check_agreement({"texts": texts, "same_labels": same / texts}, int8=True, is_distilled=False)
    assert ("agrees with its source on only" in caplog.text) == warns

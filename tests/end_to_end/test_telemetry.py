"""No dependency phones home, whichever is imported first."""

import pytest
import toys

CLEAN = """
import os, sys
for name in [name for name in os.environ if any(word in name for word in ("TELEMETRY", "COUNTS", "ANALYTICS"))]:
    del os.environ[name]
"""
REPORT = """
from huggingface_hub.utils import build_hf_headers
print(datasets.config.HF_UPDATE_DOWNLOAD_COUNTS, "torch" in build_hf_headers()["user-agent"])
"""


@pytest.mark.parametrize("imports", ["vlgbert, datasets", "datasets, vlgbert"])
def test_the_hub_s_libraries_count_and_report_nothing(imports):
    assert toys.run("-c", f"{CLEAN}import {imports}{REPORT}").stdout == "False False\n"


def test_onnx_runtime_is_told_before_any_part_of_the_package_can_import_it():
    script = "import vlgbert; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert toys.run("-c", CLEAN + script).stdout == "1 False\n"


def test_a_user_s_own_choice_stands():
    script = "import os, vlgbert; print(os.environ['HF_HUB_DISABLE_TELEMETRY'])"
    assert toys.run("-c", script, HF_HUB_DISABLE_TELEMETRY="0").stdout == "0\n"

"""Keep the dependencies from phoning home. A variable that the user has set is left as it is."""

import os
import sys

_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # transformers and hf_xet follow it too.
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # datasets and evaluate report each load, even that of a local file.
    "GRADIO_ANALYTICS_ENABLED": "False",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # transformers asks a Space to convert each pickled model that it loads.
}
# These modules read their variable once, into a constant of its name, and may have been imported before this package.
_CONSTANTS = {
    "huggingface_hub.constants": "HF_HUB_DISABLE_TELEMETRY",
    "datasets.config": "HF_UPDATE_DOWNLOAD_COUNTS",
    "evaluate.config": "HF_UPDATE_DOWNLOAD_COUNTS",
}


def disable_telemetry() -> None:
    unset = {name: value for name, value in _OPT_OUTS.items() if name not in os.environ}
    os.environ.update(unset)
    for module, name in _CONSTANTS.items():
        if module in sys.modules and name in unset:
            setattr(sys.modules[module], name, unset[name] == "1")
    if "onnxruntime" in sys.modules and "ORT_DISABLE_TELEMETRY" in unset:
        sys.modules["onnxruntime"].disable_telemetry_events()

"""Turn off the telemetry of the dependencies."""

import os
import sys

_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # transformers and hf_xet follow it too.
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # datasets and evaluate report each load, even that of a local file.
    "GRADIO_ANALYTICS_ENABLED": "False",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # transformers asks a Space to convert each pickled model that it loads.
}
# These modules copy their variable into a constant of the same name on import, which may have happened already.
_CONSTANTS = {
    "huggingface_hub.constants": "HF_HUB_DISABLE_TELEMETRY",
    "datasets.config": "HF_UPDATE_DOWNLOAD_COUNTS",
    "evaluate.config": "HF_UPDATE_DOWNLOAD_COUNTS",
}


def disable_telemetry() -> None:
    """Set each dependency's opt-out variable, unless the user has already set it."""
    unset = {name: value for name, value in _OPT_OUTS.items() if name not in os.environ}
    os.environ.update(unset)
    for module, name in _CONSTANTS.items():
        if module in sys.modules and name in unset:
            setattr(sys.modules[module], name, unset[name] == "1")
    if "onnxruntime" in sys.modules and "ORT_DISABLE_TELEMETRY" in unset:
        sys.modules["onnxruntime"].disable_telemetry_events()

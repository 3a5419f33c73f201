"""The pipelines that ship in every checkpoint. They need torch and transformers, and nothing else."""

from typing import Any

from transformers import Pipeline

from .parsing_vlgbert import parse_texts
from .scoring_vlgbert import torch_scorer


class _WholeTextPipeline(Pipeline):
    """Takes one text at a time: a text may need any number of forward passes, which it batches itself."""

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(inputs, *args, **{**kwargs, "batch_size": 1})

    def preprocess(self, input_: Any, **parameters: Any) -> dict[str, Any]:
        return {"text": input_}

    def postprocess(self, model_outputs: Any, **parameters: Any) -> Any:
        return model_outputs["result"]


class DependencyParsingPipeline(_WholeTextPipeline):
    """`pipeline("dependency-parsing")`: a text of any length, or `{"words": [...]}`, to a list of sentences.

    Each sentence has `words`, `offsets`, `heads` (from 1; 0 is the root), `relations` and `confidences`.
    """

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict, dict, dict]:
        return {}, {}, {}

    def _forward(self, input_tensors: Any, **parameters: Any) -> Any:
        text = input_tensors["text"]
        given = text["words"] if isinstance(text, dict) else text
        return {"result": parse_texts(torch_scorer(self.model), self.tokenizer, self.model.config, [given])[0]}

"""Answer the requests that arrive while the model is busy in one batch."""

import asyncio
from collections.abc import Sequence
from itertools import islice
from typing import Any

from vlgbert.corpora.examples import Text, text_length
from vlgbert.inference.predictor import Prediction, Predictor, TextLogits

# A larger request is a good batch by itself, and small ones should not wait for it.
_MOST_SHARED_CHARACTERS, _MOST_SHARED_TEXTS = 4000, 16


class Batcher:
    """Runs a predictor for the tasks of one event loop. There is no timer, so a lone request never waits."""

    def __init__(self, predictor: Predictor):
        self._predictor, self._turn = predictor, asyncio.Lock()
        self._waiting: list[tuple[Sequence[Text], asyncio.Future[list[TextLogits]]]] = []

    async def predict(self, texts: Sequence[Text], **options: Any) -> list[Prediction]:
        """Return what `Predictor.predict` does. The texts must be `checked`, since an error fails the whole batch."""
        if len(texts) > _MOST_SHARED_TEXTS or sum(map(text_length, texts)) > _MOST_SHARED_CHARACTERS:
            return await asyncio.to_thread(self._predictor.predict, texts, **options)
        outputs: asyncio.Future[list[TextLogits]] = asyncio.Future()
        self._waiting.append((texts, outputs))
        async with self._turn:
            if not outputs.done():
                await self._read_waiting()
        return list(self._predictor.decide(await outputs, **options))

    async def _read_waiting(self) -> None:
        requests, self._waiting = self._waiting, []
        all_texts = [text for texts, _ in requests for text in texts]
        try:
            found = iter(await asyncio.to_thread(lambda: list(self._predictor.read(all_texts))))
        except Exception as error:  # Such as a GPU's lack of memory. No request may be left waiting.
            for _, outputs in requests:
                outputs.set_exception(error)
        else:
            for texts, outputs in requests:
                outputs.set_result(list(islice(found, len(texts))))
